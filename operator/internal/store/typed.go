package store

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// Get returns the object with this key as a T, or nil.
func Get[T v1alpha1.Object](r Reader, key Key) T {
	obj, _ := r.Get(key).(T)
	return obj
}

// Select returns the selected objects that are a T.
func Select[T v1alpha1.Object](r Reader, selector Selector) []T {
	var objs []T
	for _, obj := range r.Select(selector) {
		if typed, ok := obj.(T); ok {
			objs = append(objs, typed)
		}
	}
	return objs
}

// Latest returns the present state of obj. It is NotFound if obj is gone, even if another object has its name.
func Latest[T v1alpha1.Object](r Reader, obj T) (T, error) {
	key := KeyOf(obj)
	latest, ok := r.Get(key).(T)
	if !ok || latest.GetUID() != obj.GetUID() {
		return obj, NotFound(key)
	}
	return latest, nil
}

// Mutate has change edit a copy of the latest state of obj, and stores all but its status. It starts over after a
// conflict, and writes nothing if nothing changed. With an error it returns obj.
func Mutate[T v1alpha1.Object](ctx context.Context, s Store, obj T, change func(T)) (T, error) {
	return mutate(ctx, s, obj, change, s.Update)
}

// MutateStatus is Mutate for the status.
func MutateStatus[T v1alpha1.Object](ctx context.Context, s Store, obj T, change func(T)) (T, error) {
	return mutate(ctx, s, obj, change, s.UpdateStatus)
}

type writer func(context.Context, v1alpha1.Object) (v1alpha1.Object, error)

func mutate[T v1alpha1.Object](ctx context.Context, r Reader, obj T, change func(T), write writer) (T, error) {
	for {
		latest, err := Latest(r, obj)
		if err != nil {
			return obj, err
		}
		edited := latest.DeepCopyObject().(T)
		change(edited)
		if equality.Semantic.DeepEqual(edited, latest) {
			return latest, nil
		}
		switch written, err := write(ctx, edited); {
		case err == nil:
			return written.(T), nil
		case !apierrors.IsConflict(err) || ctx.Err() != nil:
			return obj, err
		}
	}
}

// Hold adds Sluice's finalizer to obj, in memory.
func Hold[T v1alpha1.Object](obj T) {
	if obj.GetDeletionTimestamp() == nil && !slices.Contains(obj.GetFinalizers(), v1alpha1.Finalizer) {
		obj.SetFinalizers(append(obj.GetFinalizers(), v1alpha1.Finalizer))
	}
}

// Unhold takes Sluice's finalizer off obj, in memory.
func Unhold[T v1alpha1.Object](obj T) {
	obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == v1alpha1.Finalizer }))
}
