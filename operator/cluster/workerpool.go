package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	// poolLabel holds the name of a pool's StatefulSet. poolAnnotation holds the pool's own NAMESPACE/NAME, which is
	// too long for a label.
	poolLabel      = "sluice.dev/pool"
	poolAnnotation = "sluice.dev/worker-pool"
	// templateAnnotation is the hash of the pod template as it was written, before the API server's defaults.
	templateAnnotation = "sluice.dev/template"
	// maxStem leaves room, in a label of 63 characters, for the hashes that follow a pool's name.
	maxStem = 40
)

// poolController gives each WorkerPool a StatefulSet in Sluice's namespace. An owner reference cannot cross
// namespaces, so it also removes the StatefulSets whose pool has gone.
type poolController struct {
	api       client.Client
	namespace string
	template  corev1.PodTemplateSpec
}

func addPoolController(mgr manager.Manager, namespace string, template corev1.PodTemplateSpec) error {
	return builder.ControllerManagedBy(mgr).For(&v1alpha1.WorkerPool{}).
		Watches(&appsv1.StatefulSet{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, set client.Object) []reconcile.Request {
			if pool := poolOf(set); pool.Name != "" {
				return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pool.Namespace, Name: pool.Name}}}
			}
			return nil
		})).
		Complete(&poolController{api: mgr.GetClient(), namespace: namespace, template: template})
}

// poolOf returns the pool of a StatefulSet or of a worker's pod.
func poolOf(obj metav1.Object) store.Key {
	namespace, name, _ := strings.Cut(obj.GetAnnotations()[poolAnnotation], "/")
	return store.Key{Kind: v1alpha1.KindWorkerPool, Namespace: namespace, Name: name}
}

func setName(pool client.ObjectKey) string {
	stem := strings.ReplaceAll(pool.Name, ".", "-")
	sum := sha256.Sum256([]byte(pool.String()))
	return fmt.Sprintf("%s-%x", stem[:min(len(stem), maxStem)], sum[:5])
}

// Reconcile implements reconcile.Reconciler.
func (c *poolController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	set := &appsv1.StatefulSet{ObjectMeta: ownMeta(c.namespace, setName(request.NamespacedName))}
	pool := &v1alpha1.WorkerPool{}
	err := c.api.Get(ctx, request.NamespacedName, pool)
	if apierrors.IsNotFound(err) || err == nil && pool.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(c.api.Delete(ctx, set))
	} else if err != nil {
		return reconcile.Result{}, err
	}

	_, err = controllerutil.CreateOrUpdate(ctx, c.api, set, func() error { return c.shape(set, pool) })
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		// The cache is behind, and its next event brings the pool back here.
		return reconcile.Result{}, nil
	}
	before := pool.DeepCopy()
	describePool(pool, set, err)
	if apierrors.IsInvalid(err) {
		err = reconcile.TerminalError(err)
	}
	if !equality.Semantic.DeepEqual(pool.Status, before.Status) {
		if written := c.api.Status().Update(ctx, pool); !apierrors.IsConflict(written) {
			err = errors.Join(err, client.IgnoreNotFound(written))
		}
	}
	return reconcile.Result{}, err
}

// shape makes set what a pool asks for.
func (c *poolController) shape(set *appsv1.StatefulSet, pool *v1alpha1.WorkerPool) error {
	selector := map[string]string{poolLabel: set.Name}
	owner := client.ObjectKeyFromObject(pool).String()
	pod := c.template.DeepCopy()
	pod.Labels = labels.Merge(pod.Labels, map[string]string{nameLabel: product, componentLabel: componentWorker, poolLabel: set.Name})
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, poolAnnotation, owner)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, encryptsAnnotation, "true")
	// The installation's selector wins, so that it can keep every pool off some nodes.
	pod.Spec.NodeSelector = labels.Merge(pool.Spec.NodeSelector, pod.Spec.NodeSelector)
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, pool.Spec.Tolerations...)
	for i := range pod.Spec.TopologySpreadConstraints {
		pod.Spec.TopologySpreadConstraints[i].LabelSelector = &metav1.LabelSelector{MatchLabels: selector}
	}
	worker := &pod.Spec.Containers[0]
	worker.Args = append(worker.Args, fmt.Sprintf("--max-actors=%d", pool.Spec.MaxActors))
	if !equality.Semantic.DeepEqual(pool.Spec.Resources, corev1.ResourceRequirements{}) {
		worker.Resources = pool.Spec.Resources
	}
	written, err := json.Marshal(pod)
	if err != nil {
		return err
	}

	if hash := fmt.Sprintf("%x", sha256.Sum256(written)); set.Annotations[templateAnnotation] != hash {
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, templateAnnotation, hash)
		set.Spec.Template = *pod
	}
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, poolAnnotation, owner)
	maps.Copy(set.Labels, pod.Labels)
	set.Spec.Replicas = new(ptr.Deref(pool.Spec.Replicas, 1))
	set.Spec.Selector, set.Spec.PodManagementPolicy = &metav1.LabelSelector{MatchLabels: selector}, appsv1.ParallelPodManagement
	return nil
}

// describePool writes a pool's status. failure is why its StatefulSet could not be written.
func describePool(pool *v1alpha1.WorkerPool, set *appsv1.StatefulSet, failure error) {
	status, want := &pool.Status, ptr.Deref(pool.Spec.Replicas, 1)
	status.ObservedGeneration, status.Selector = pool.Generation, poolLabel+"="+set.Name
	status.Replicas, status.ReadyReplicas = set.Status.Replicas, set.Status.ReadyReplicas
	reason := v1alpha1.ReasonPreparing
	message := fmt.Sprintf("%d of %d workers are ready: see `kubectl -n %s get pods -l %s`", status.ReadyReplicas, want, set.Namespace, status.Selector)
	switch {
	case apierrors.IsInvalid(failure):
		reason, message = v1alpha1.ReasonInvalidSpec, failure.Error()
	case failure != nil:
		message = "the pool's StatefulSet could not be written: " + failure.Error()
	case set.Status.ObservedGeneration == set.Generation && status.Replicas == want && status.ReadyReplicas == want && set.Status.UpdatedReplicas == want:
		reason = v1alpha1.ReasonReady
	}
	condition.Set(&status.Conditions, pool.Generation, v1alpha1.ConditionReady, reason == v1alpha1.ReasonReady, reason, message)
}
