package workers

import (
	"context"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Demand asks for spares on every worker that a Request with its owner and pool could be given.
type Demand struct {
	Owner  store.Key
	Pool   *v1alpha1.LocalRef
	Spares *workerv1.KeepSparesRequest_Spares
}

// KeepSpares replaces the spares of every worker that is within reach.
func (s *Set) KeepSpares(ctx context.Context, demands []Demand) error {
	pools := make([][]v1alpha1.Object, len(demands))
	for i, demand := range demands {
		pools[i], _ = s.poolsFor(Request{Owner: demand.Owner, Pool: demand.Pool})
	}
	_, err := s.each(none, func(w *worker) error {
		request := &workerv1.KeepSparesRequest{}
		s.mu.Lock()
		for i, demand := range demands {
			if w.in(pools[i]) && w.mayRestore(demand.Spares.GetSnapshot()) {
				request.Spares = append(request.Spares, demand.Spares)
			}
		}
		s.mu.Unlock()
		_, err := w.Client.KeepSpares(ctx, request)
		return err
	})
	return err
}

// mayRestore is false only of a snapshot that the worker is known to have no way to get. It needs the lock.
func (w *worker) mayRestore(snapshot string) bool {
	return w.SharesSnapshots || !w.inventoried || w.snapshots.Has(snapshot)
}
