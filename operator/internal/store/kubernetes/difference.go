package kubernetes

import (
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// versionOf reads a resourceVersion, which grows with each write of one resource, until etcd is restored.
func versionOf(resourceVersion string) uint64 {
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return version
}

// difference returns the changes that lead from old to next, either of which may be nil. It goes by content, since a
// restored etcd gives out the same versions and generations a second time.
func difference(old, next v1alpha1.Object) []store.Change {
	switch {
	case old == nil && next == nil:
		return nil
	case old == nil || next == nil:
		return []store.Change{{Old: old, New: next}}
	case old.GetUID() != next.GetUID():
		return []store.Change{{Old: old}, {New: next}}
	case old.GetResourceVersion() == next.GetResourceVersion() && equality.Semantic.DeepEqual(old, next):
		return nil
	}
	return []store.Change{{Old: old, New: next, Restored: !follows(old, next)}}
}

// follows reports whether writes to old could have led to next.
func follows(old, next v1alpha1.Object) bool {
	if versionOf(next.GetResourceVersion()) <= versionOf(old.GetResourceVersion()) {
		return false
	}
	if next.GetGeneration() != old.GetGeneration() {
		return next.GetGeneration() > old.GetGeneration()
	}
	// A Secret has no spec.
	oldSpec, nextSpec := reflect.ValueOf(old).Elem().FieldByName("Spec"), reflect.ValueOf(next).Elem().FieldByName("Spec")
	return !oldSpec.IsValid() || equality.Semantic.DeepEqual(oldSpec.Interface(), nextSpec.Interface())
}
