package operator

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Unclaimed names the snapshots, actors and jobs that an operator left on a worker and that a store knows nothing of.
// An operator that is started on the two collects them.
func Unclaimed(ctx context.Context, r store.Reader, worker workerv1.WorkerClient) ([]string, error) {
	stored, err := worker.List(ctx, &workerv1.ListRequest{})
	if err != nil {
		return nil, fmt.Errorf("list what the worker stores: %w", err)
	}
	snapshots := slices.DeleteFunc(stored.GetSnapshots(), func(name string) bool {
		return !workerid.IsState(name) || !workerid.Unreferenced(r, name)
	})
	return append(snapshots, slices.DeleteFunc(stored.GetActors(), func(id string) bool {
		owners, ours := workerid.Owners(r, id)
		return !ours || len(owners) > 0 || workerid.IsBuild(id)
	})...), nil
}
