package pools

import (
	"context"
	"slices"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Demand asks for spares on every worker that a Request with its owner and pool could be given.
type Demand struct {
	Owner  store.Key
	Pool   *v1alpha1.LocalRef
	Spares *workerv1.KeepSparesRequest_Spares
}

// Stock replaces the spares of every worker that is within reach.
func (s *Set) Stock(ctx context.Context, demands []Demand) error {
	byPool := map[store.Key][]*workerv1.KeepSparesRequest_Spares{}
	for _, demand := range demands {
		pools, _ := s.poolsFor(Request{Owner: demand.Owner, Pool: demand.Pool})
		for _, pool := range pools {
			byPool[store.KeyOf(pool)] = append(byPool[store.KeyOf(pool)], demand.Spares)
		}
	}
	_, err := s.each(ctx, none, func(ctx context.Context, w *worker) error {
		s.mu.Lock()
		wanted := slices.DeleteFunc(slices.Clone(byPool[w.Pool]), func(spares *workerv1.KeepSparesRequest_Spares) bool {
			return !w.mayRestore(spares.GetSnapshot())
		})
		s.mu.Unlock()
		_, err := w.Client.KeepSpares(ctx, &workerv1.KeepSparesRequest{Spares: wanted})
		return err
	})
	return err
}

// mayRestore is false only of a snapshot that the worker is known to have no way to get. It needs the lock.
func (w *worker) mayRestore(snapshot string) bool {
	return w.SharesSnapshots || !w.inventoried || w.snapshots.Has(snapshot)
}
