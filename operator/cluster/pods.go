package cluster

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// trimPod keeps little more than the name of a pod that cannot concern Sluice. The API server cannot select by
// RuntimeClass, so the cache holds every pod of the cluster.
func trimPod(ownNamespace string) toolscache.TransformFunc {
	return func(obj any) (any, error) {
		pod, ok := obj.(*corev1.Pod)
		if !ok {
			return obj, nil
		}
		if pod.Namespace == ownNamespace || pod.Spec.RuntimeClassName != nil {
			pod.ManagedFields = nil
			return pod, nil
		}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}}, nil
	}
}

// podAPI implements pods.API.
type podAPI struct {
	reader client.Reader
	writer client.Client
	events record.EventRecorder
}

func newPodAPI(mgr manager.Manager) podAPI {
	//nolint:staticcheck // The newer API refuses a message over 1 KiB, and a diagnosis can be longer.
	return podAPI{reader: mgr.GetAPIReader(), writer: mgr.GetClient(), events: mgr.GetEventRecorderFor(product)}
}

func (a podAPI) Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	if namespace == "" || name == "" {
		return nil, nil
	}
	pod := &corev1.Pod{}
	if err := a.reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return pod, nil
}

// SetCondition is a conflict unless the pod is as it was judged, so a stale judgement is never stored or announced.
func (a podAPI) SetCondition(ctx context.Context, pod *corev1.Pod, condition corev1.PodCondition) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status struct {
			Conditions []corev1.PodCondition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Status.Conditions = pod.ResourceVersion, []corev1.PodCondition{condition}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return a.writer.Status().Patch(ctx, pod.DeepCopy(), client.RawPatch(types.StrategicMergePatchType, data))
}

func (a podAPI) Warn(pod *corev1.Pod, reason, message string) {
	a.events.Event(pod, corev1.EventTypeWarning, reason, message)
}
