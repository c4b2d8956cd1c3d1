package remote

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/roots"
)

// runtimeHandler is that of a RuntimeClass whose pods Sluice runs.
const runtimeHandler = "sluice"

// Roots reaches the roots of the installation in one namespace. It never reads a key. It asks the Kubernetes API and not
// the service, since it must work when the service's own certificate does not.
type Roots struct {
	api       *rest.RESTClient
	namespace string
}

// Roots takes Sluice's own namespace.
func (c *Cluster) Roots(namespace string) (roots.Access, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(c.config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// The pods of a large cluster take many pages.
	config.QPS = -1
	api, err := rest.RESTClientFor(config)
	return &Roots{api: api, namespace: namespace}, err
}

func (r *Roots) configMap(request *rest.Request) *rest.Request {
	return request.Namespace(r.namespace).Resource("configmaps").Name(roots.ConfigMap)
}

// Status returns what the operator has published last.
func (r *Roots) Status(ctx context.Context) (status roots.Status, err error) {
	var shown corev1.ConfigMap
	err = r.configMap(r.api.Get()).Do(ctx).Into(&shown)
	if apierrors.IsNotFound(err) {
		return status, fmt.Errorf("namespace %s has no ConfigMap/%s: name Sluice's own with --system-namespace, and check that its operator "+
			"runs this release", r.namespace, roots.ConfigMap)
	}
	if err == nil {
		err = json.Unmarshal([]byte(shown.Data[roots.StatusKey]), &status)
	}
	if err != nil {
		return status, failed("read the state of the roots", err)
	}
	return status, nil
}

// Ask stores a request in place of the last. The operator carries it out.
func (r *Roots) Ask(ctx context.Context, request roots.Request) error {
	// Plain data always encodes.
	text, _ := json.Marshal(request)
	patch, _ := json.Marshal(corev1.ConfigMap{Data: map[string]string{roots.RequestKey: string(text)}})
	if err := r.configMap(r.api.Patch(types.MergePatchType)).Body(patch).Do(ctx).Error(); err != nil {
		return failed("ask the operator to change the roots", err)
	}
	return nil
}

// Pods returns the pods under Sluice's RuntimeClass that have a node and have not ended.
func (r *Roots) Pods(ctx context.Context) (pods []metav1.ObjectMeta, err error) {
	var classes struct {
		Items []struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Handler  string            `json:"handler"`
		} `json:"items"`
	}
	result := r.api.Get().AbsPath("/apis/node.k8s.io/v1/runtimeclasses").Do(ctx)
	body, _ := result.Raw() // Error has the API server's own words.
	if err = result.Error(); err == nil {
		err = json.Unmarshal(body, &classes)
	}
	if err != nil {
		return nil, failed("list the RuntimeClasses", err)
	}
	ours := map[string]bool{}
	for _, class := range classes.Items {
		ours[class.Metadata.Name] = class.Handler == runtimeHandler
	}
	for next := ""; ; {
		var page corev1.PodList
		err := r.api.Get().Resource("pods").Param("fieldSelector", "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed").
			Param("limit", "500").Param("continue", next).Do(ctx).Into(&page)
		if err != nil {
			return nil, failed("list the pods", err)
		}
		for _, pod := range page.Items {
			if pod.Spec.RuntimeClassName != nil && ours[*pod.Spec.RuntimeClassName] {
				pods = append(pods, pod.ObjectMeta)
			}
		}
		if next = page.Continue; next == "" {
			return pods, nil
		}
	}
}

// failed gives a refusal by the API server the code that the service would.
func failed(action string, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return failure.New(codes.PermissionDenied, "%s: %w", action, err)
	}
	return fmt.Errorf("%s: %w", action, err)
}
