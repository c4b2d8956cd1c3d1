package orphans

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Prune deletes the orphans with their logs. It leaves those of other installations unless asked.
func (f *Finder) Prune(ctx context.Context, otherInstallations bool) ([]*servicev1.OrphanOutcome, error) {
	found, err := f.Find(ctx)
	outcomes := make([]*servicev1.OrphanOutcome, len(found))
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for i, o := range found {
		outcome := &servicev1.OrphanOutcome{Orphan: o.Message()}
		outcomes[i] = outcome
		group.Go(func() error {
			switch {
			case o.OtherInstallation && !otherInstallations:
				outcome.Note = "another installation made it, and may be using it"
			case f.known(o.Name):
				outcome.Note = "it has just been recovered"
			default:
				if err := f.remove(ctx, o); err != nil {
					outcome.Note, outcome.Failed = err.Error(), true
				}
				outcome.Done = !outcome.Failed
			}
			return nil
		})
	}
	return outcomes, errors.Join(err, group.Wait())
}

func (f *Finder) remove(ctx context.Context, o Orphan) error {
	id := o.Owner.ID
	if workerid.IsSandbox(o.Name) {
		id = o.Name
	}
	for worker, client := range f.Workers() {
		var err error
		if id != o.Name {
			_, err = client.DeleteSnapshot(ctx, &workerv1.DeleteSnapshotRequest{Snapshot: o.Name, UnderAnyKey: o.OtherInstallation})
		}
		if err == nil && id != "" && !f.known(id) {
			_, err = client.Terminate(ctx, &workerv1.TerminateRequest{Id: id, Purge: true})
		}
		if err != nil {
			return fmt.Errorf("worker %s: %s", worker, status.Convert(err).Message())
		}
	}
	return nil
}
