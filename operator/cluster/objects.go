package cluster

import (
	"context"
	"fmt"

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
