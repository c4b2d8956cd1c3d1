//go:build cluster

package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

func TestAnActorThatCannotBeReadStillHoldsItsSnapshotAndRevision(t *testing.T) {
	watching := emptyStore(t)
	bad := raw(t, `{apiVersion: sluice.dev/v1alpha1, kind: Actor, metadata: {name: bad}, spec: {forkFrom: other}}`)
	require.NoError(t, admin.Create(t.Context(), bad))
	require.NoError(t, admin.Status().Patch(t.Context(), bad, client.RawPatch(types.MergePatchType, []byte(`{"status": {
		"snapshot": "state-1", "revision": "r", "conditions": [
		{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2027-01-31t00:00:00z"}]}}`))))
	revision := store.Key{Kind: v1alpha1.KindRevision, Namespace: ns, Name: "r"}
	listedOnce := withWatches(t, silence)
	for _, s := range []store.Store{watching, listedOnce} {
		eventually(t, func() bool {
			return s.Count(store.WithSnapshot("state-1")) == 1 && len(s.List(v1alpha1.KindActor, "")) == 0
		})
		assert.Equal(t, 1, s.Count(store.Holding(revision)))
		assert.Empty(t, s.Select(store.ActorsOn(revision)))
	}

	require.NoError(t, admin.Delete(t.Context(), bad))
	require.NoError(t, listedOnce.Refresh(t.Context()))
	for _, s := range []store.Store{watching, listedOnce} {
		eventually(t, func() bool { return s.Count(store.WithSnapshot("state-1")) == 0 })
	}
}
