package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectAPI reads and writes the Kubernetes objects that the operator makes for jobs and gateways.
type objectAPI struct {
	cached client.Client
	live   client.Reader
}

// apply makes an object have the fields that are set in obj, leaves the others alone, and reads the result into obj.
func (a objectAPI) apply(ctx context.Context, obj client.Object) error {
	kind, err := a.cached.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	fields := &unstructured.Unstructured{}
	if fields.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(obj); err == nil {
		fields.SetGroupVersionKind(kind)
		delete(fields.Object, "status")
		err = a.cached.Apply(ctx, client.ApplyConfigurationFromUnstructured(fields), client.FieldOwner(product), client.ForceOwnership)
	}
	if err != nil {
		return fmt.Errorf("write %s/%s: %w", kind.Kind, obj.GetName(), err)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(fields.Object, obj)
}

// remove deletes an object if it exists, and not a later one of the same name if obj has a UID.
func (a objectAPI) remove(ctx context.Context, obj client.Object) error {
	var only client.Preconditions
	if uid := obj.GetUID(); uid != "" {
		only.UID = &uid
	}
	if err := client.IgnoreNotFound(a.cached.Delete(ctx, obj, only)); err != nil {
		return fmt.Errorf("delete %s: %w", obj.GetName(), err)
	}
	return nil
}

// findSecret returns nil if there is none. The operator may list every Secret, and get only those that its Role names.
func (a objectAPI) findSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	var found corev1.SecretList
	err := a.live.List(ctx, &found, client.InNamespace(namespace), client.MatchingFields{metav1.ObjectNameField: name})
	if err != nil || len(found.Items) == 0 {
		return nil, err
	}
	return &found.Items[0], nil
}
