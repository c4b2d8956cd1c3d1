package actor

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
)

func TestASnapshotThatAnActorHasStaysInThatActorsNamespace(t *testing.T) {
	s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	in := func(namespace string) *v1alpha1.Actor {
		return &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "a1"}}
	}
	holder, err := s.Create(t.Context(), in("team"))
	require.NoError(t, err)
	_, err = store.MutateStatus(t.Context(), s, holder.(*v1alpha1.Actor), func(a *v1alpha1.Actor) { a.Status.Snapshot = "state-1" })
	require.NoError(t, err)

	// The namespace of a snapshot without a record is inferred from its base, which two namespaces can have recovered.
	for _, inferred := range []string{"", "other"} {
		snapshot := orphans.Orphan{Kind: servicev1.Orphan_SNAPSHOT, Name: "state-1", Namespace: inferred}
		assert.False(t, claimable(s, in("other"), snapshot), inferred)
	}
	assert.True(t, claimable(s, in("team"), orphans.Orphan{Kind: servicev1.Orphan_SNAPSHOT, Name: "state-1", Namespace: "team"}))
}
