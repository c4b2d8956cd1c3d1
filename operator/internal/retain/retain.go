// Package retain owns the rule that nothing is collected while something refers to it or is about to.
//
// An object records the name of a snapshot or a sandbox before the worker is asked to make it. So whatever the worker
// lists, and no object refers to afterwards, is garbage, unless the store is older than the worker's data.
package retain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/pools"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	sweepInterval = 10 * time.Minute
	sweepRetry    = 5 * time.Second
	callTimeout   = time.Minute
)

// Keeper orders the taking of references against collection, and collects on the worker.
type Keeper struct {
	store  store.Reader
	worker workerv1.WorkerClient
	log    *slog.Logger
	// failed asks for a sweep soon.
	failed chan struct{}

	// undeleted holds the names that could not be deleted. They are known to be garbage even while the sweep is held.
	undeleted sync.Map

	// releasing counts the work of ReleaseSoon.
	releasing sync.WaitGroup

	mu sync.RWMutex
}

// NewKeeper returns a keeper for one worker.
func NewKeeper(r store.Reader, worker workerv1.WorkerClient, log *slog.Logger) *Keeper {
	return &Keeper{store: r, worker: worker, log: log, failed: make(chan struct{}, 1)}
}

// Bind runs a function that reads a reference to a revision or a snapshot and stores a copy of it. Many run at once.
// It must not call the worker.
func (k *Keeper) Bind(bind func() error) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return bind()
}

// Collect runs a function that counts references, while no copy of one is under way. It must not call the worker.
func (k *Keeper) Collect(collect func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return collect()
}

// Release deletes the snapshots that nothing refers to any more. What it cannot delete, a sweep will.
func (k *Keeper) Release(ctx context.Context, snapshots ...string) {
	for _, snapshot := range snapshots {
		if err := k.release(ctx, snapshot); err != nil {
			k.log.Warn("will retry", "error", err)
			k.SweepSoon()
		}
	}
}

// SweepSoon asks for a sweep within seconds.
func (k *Keeper) SweepSoon() {
	select {
	case k.failed <- struct{}{}:
	default:
	}
}

// ReleaseSoon is Release without the wait.
func (k *Keeper) ReleaseSoon(snapshot string) {
	k.releasing.Go(func() { k.Release(context.Background(), snapshot) })
}

// Wait returns once the work of ReleaseSoon is done.
func (k *Keeper) Wait() { k.releasing.Wait() }

func (k *Keeper) release(ctx context.Context, snapshot string) error {
	k.undeleted.Delete(snapshot)
	if !workerid.Unreferenced(k.store, snapshot) {
		return nil
	}
	k.mu.Lock()
	garbage := workerid.Unreferenced(k.store, snapshot)
	k.mu.Unlock()
	if !garbage {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := k.worker.DeleteSnapshot(ctx, &workerv1.DeleteSnapshotRequest{Snapshot: snapshot}); err != nil {
		k.undeleted.Store(snapshot, struct{}{})
		return fmt.Errorf("delete snapshot %s: %w", snapshot, err)
	}
	return nil
}

// Run sweeps now and from time to time, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	next := time.NewTimer(0)
	defer next.Stop()
	for retry := sweepRetry; ; {
		select {
		case <-ctx.Done():
			return
		case <-k.failed:
			next.Reset(sweepRetry)
		case <-next.C:
			if err := k.sweep(ctx); err != nil && ctx.Err() == nil {
				k.log.Warn("will retry", "error", err)
				next.Reset(retry)
				retry = min(2*retry, sweepInterval)
			} else {
				next.Reset(sweepInterval)
				retry = sweepRetry
			}
		}
	}
}

func (k *Keeper) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	actors := k.store.List(v1alpha1.KindActor, "")
	stored, err := k.worker.List(ctx, &workerv1.ListRequest{})
	if errors.Is(err, pools.ErrNoWorkers) {
		// The next one to arrive asks for a sweep.
		return nil
	}
	if err != nil {
		return fmt.Errorf("list what the worker stores: %w", err)
	}
	var errs []error
	for snapshot := range k.undeleted.Range {
		errs = append(errs, k.release(ctx, snapshot.(string)))
	}
	snapshots := sets.New(stored.GetSnapshots()...)
	if err := k.checkCurrent(actors, snapshots); err != nil {
		return errors.Join(append(errs, err)...)
	}
	for _, id := range stored.GetActors() {
		if owners, ours := workerid.Owners(k.store, id); ours && len(owners) == 0 {
			if _, err := k.worker.Terminate(ctx, &workerv1.TerminateRequest{Id: id, Purge: true}); err != nil {
				errs = append(errs, fmt.Errorf("purge %s: %w", id, err))
			}
		}
	}
	for snapshot := range snapshots.Insert(stored.GetIncompleteSnapshots()...) {
		errs = append(errs, k.release(ctx, snapshot))
	}
	return errors.Join(errs...)
}

// checkCurrent looks for the sign of a store that was put back from a backup: an actor that names a snapshot which is
// gone. What looks like garbage is then the actors' newer memory. actors were read before the snapshots were listed.
func (k *Keeper) checkCurrent(actors []v1alpha1.Object, listed sets.Set[string]) error {
	for _, obj := range actors {
		snapshot := obj.(*v1alpha1.Actor).Status.Snapshot
		if snapshot != "" && !listed.Has(snapshot) && !workerid.Unreferenced(k.store, snapshot) {
			return fmt.Errorf("nothing is swept, since %s in namespace %s names snapshot %s, which is missing, so the store may be older "+
				"than the snapshots: put back the newer store or the snapshot, or delete that actor to have all collected that the store does not name",
				store.KeyOf(obj), obj.GetNamespace(), snapshot)
		}
	}
	return nil
}
