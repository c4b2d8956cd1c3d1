package kubernetes

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// references returns the selectors by which an object that cannot be decoded keeps its sandbox, snapshots and revision.
func references(key store.Key, raw *unstructured.Unstructured) []store.Selector {
	if key.Kind != v1alpha1.KindActor && key.Kind != v1alpha1.KindCheckpoint && key.Kind != v1alpha1.KindRevision {
		return nil
	}
	all := []store.Selector{store.WithUID(raw.GetUID())}
	add := func(selector func(string) store.Selector, path ...string) {
		if value, _, _ := unstructured.NestedString(raw.Object, path...); value != "" {
			all = append(all, selector(value))
		}
	}
	add(store.WithSnapshot, "status", "pendingSnapshot", "name")
	add(store.ActorWithSandbox, "status", "sandboxID")
	holding := func(name string) store.Selector {
		return store.Holding(store.Key{Kind: v1alpha1.KindRevision, Namespace: key.Namespace, Name: name})
	}
	for _, state := range [][]string{{"status"}, {"status", "lastRequest", "target"}, {"status", "lastRequest", "before"}} {
		add(store.WithSnapshot, append(state, "snapshot")...)
		add(holding, append(state, "revision")...)
		add(holding, append(state, "snapshotInfo", "revision")...)
	}
	return all
}
