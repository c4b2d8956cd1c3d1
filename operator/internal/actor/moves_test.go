package actor

import (
	"log/slog"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

// Package suite shows that each move of the table is really made.
func TestOnlyTheMovesOfTheTableAreStored(t *testing.T) {
	s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	created, err := s.Create(t.Context(), &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "a1"}})
	require.NoError(t, err)
	// It has no phase, so each move is judged by the stored one and not by what its caller last saw.
	stale, c := created.(*v1alpha1.Actor), &Controller{Config: Config{Store: s, Workers: &workers.Set{}, Log: slog.New(slog.DiscardHandler)}}

	phases, causes := map[v1alpha1.ActorPhase]bool{}, map[Cause]bool{noMove: true}
	for _, move := range Moves {
		phases[move.From], phases[move.To], causes[move.Why] = true, true, true
	}
	for from := range phases {
		for to := range phases {
			for why := range causes {
				before, err := store.MutateStatus(t.Context(), s, stale, func(a *v1alpha1.Actor) { a.Status = v1alpha1.ActorStatus{Phase: from} })
				require.NoError(t, err)
				move := Move{from, to, why}
				_, err = c.move(t.Context(), stale, why, func(status *v1alpha1.ActorStatus) { status.Phase, status.Worker = to, "w1" })
				after := store.Get[*v1alpha1.Actor](s, store.KeyOf(stale))
				if from == to || slices.Contains(Moves, move) {
					require.NoError(t, err, move)
					assert.Equal(t, v1alpha1.ActorStatus{Phase: to, Worker: "w1"}, after.Status, move)
				} else {
					require.ErrorContains(t, err, "may not go from", move)
					assert.Equal(t, before.Status, after.Status, move)
				}
			}
		}
	}
}
