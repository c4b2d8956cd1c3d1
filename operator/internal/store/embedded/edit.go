package embedded

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// edit returns a new object to replace old, which is nil if there is none, or old itself to change nothing.
type edit func(old v1alpha1.Object) (v1alpha1.Object, error)

func creation(obj v1alpha1.Object) edit {
	next, key := clone(obj), store.KeyOf(obj)
	return func(old v1alpha1.Object) (v1alpha1.Object, error) {
		if key.Kind == "" || key.Namespace == "" || key.Name == "" {
			return nil, apierrors.NewBadRequest("an object needs a known kind, a namespace and a name")
		}
		if old != nil {
			return nil, store.AlreadyExists(key)
		}
		next.SetUID(types.UID(uuid.NewString()))
		next.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
		next.SetDeletionTimestamp(nil)
		next.SetGeneration(0)
		if status := part(next, "Status"); status.IsValid() {
			status.SetZero()
			next.SetGeneration(1)
		}
		return next, nil
	}
}

func update(obj v1alpha1.Object) edit {
	next := clone(obj)
	return func(old v1alpha1.Object) (v1alpha1.Object, error) {
		if err := checkVersion(next, old); err != nil {
			return nil, err
		}
		next.SetUID(old.GetUID())
		next.SetCreationTimestamp(old.GetCreationTimestamp())
		next.SetDeletionTimestamp(old.GetDeletionTimestamp())
		next.SetGeneration(old.GetGeneration())
		if status := part(next, "Status"); status.IsValid() {
			status.Set(part(old, "Status"))
			if !equalParts(next, old, "Spec") {
				next.SetGeneration(old.GetGeneration() + 1)
				return next, nil
			}
		}
		if equality.Semantic.DeepEqual(next, old) {
			return old, nil
		}
		return next, nil
	}
}

func statusUpdate(obj v1alpha1.Object) edit {
	given := clone(obj)
	return func(old v1alpha1.Object) (v1alpha1.Object, error) {
		if err := checkVersion(given, old); err != nil {
			return nil, err
		}
		if !part(old, "Status").IsValid() {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("%s has no status", store.KeyOf(old)))
		}
		if equalParts(given, old, "Status") {
			return old, nil
		}
		// Stored objects never change, so the new one can share all but its status with the old.
		next := v1alpha1.KindOf(old).New()
		reflect.ValueOf(next).Elem().Set(reflect.ValueOf(old).Elem())
		part(next, "Status").Set(part(given, "Status"))
		return next, nil
	}
}

func deletion(key store.Key, uid types.UID) edit {
	return func(old v1alpha1.Object) (v1alpha1.Object, error) {
		switch {
		case old == nil || old.GetUID() != uid:
			return nil, store.NotFound(key)
		case old.GetDeletionTimestamp() != nil:
			return old, nil
		}
		next, now := clone(old), metav1.Now().Rfc3339Copy()
		next.SetDeletionTimestamp(&now)
		next.SetGeneration(old.GetGeneration() + 1)
		return next, nil
	}
}

func checkVersion(obj, old v1alpha1.Object) error {
	key := store.KeyOf(obj)
	if old == nil {
		return store.NotFound(key)
	}
	if obj.GetResourceVersion() != old.GetResourceVersion() {
		return apierrors.NewConflict(key.Kind.GroupResource(), key.Name, errors.New("it has changed since it was read"))
	}
	return nil
}

func clone(obj v1alpha1.Object) v1alpha1.Object {
	copied := obj.DeepCopyObject().(v1alpha1.Object)
	copied.GetObjectKind().SetGroupVersionKind(v1alpha1.KindOf(obj).GroupVersionKind())
	return copied
}

// part returns the Spec or Status field of obj. A Secret has neither.
func part(obj v1alpha1.Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}

func equalParts(a, b v1alpha1.Object, name string) bool {
	return equality.Semantic.DeepEqual(part(a, name).Interface(), part(b, name).Interface())
}
