// Package retain owns the rule that deletion follows a record.
//
// An object names a snapshot before the worker is asked to make it, and moves that name to status.discarded in the very
// write that gives the snapshot up. The name leaves there once the snapshot is deleted, or is in the backlog. So a crash
// leaves nothing without a record, and what has none is an orphan, which is reported and never deleted here.
package retain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/operator/store"
)

const callTimeout = time.Minute

// Config is what a Keeper works with.
type Config struct {
	Store   store.Store
	Workers *workers.Set
	Orphans *orphans.Finder
	Backlog *Backlog
	Log     *slog.Logger
}

// Keeper orders the taking of references against collection, and deletes on the workers.
type Keeper struct {
	Config
	discards *queue.Queue
	// due asks for a sweep soon.
	due chan struct{}

	mu sync.RWMutex
}

// NewKeeper returns a keeper that needs Observe called for each change of the store.
func NewKeeper(config Config) *Keeper {
	k := &Keeper{Config: config, due: make(chan struct{}, 1)}
	k.discards = queue.New("discards", config.Log, k.reconcile)
	return k
}

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var sweeps sync.WaitGroup
	sweeps.Go(func() { k.sweepUntil(ctx) })
	k.discards.Run(ctx)
	sweeps.Wait()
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

// discardedBy returns an object's list of the snapshots that it has given up, not a copy.
func discardedBy(obj v1alpha1.Object) *[]string {
	switch obj := obj.(type) {
	case *v1alpha1.Actor:
		return &obj.Status.Discarded
	case *v1alpha1.Revision:
		return &obj.Status.Discarded
	}
	return new([]string)
}

// Observe queues an object that has given up a snapshot. Whoever removes an object calls Release itself.
func (k *Keeper) Observe(change store.Change) {
	if len(*discardedBy(change.New)) > 0 && change.New.GetDeletionTimestamp() == nil {
		k.discards.Add(store.KeyOf(change.New))
	}
}

func (k *Keeper) reconcile(ctx context.Context, key store.Key) error {
	obj := k.Store.Get(key)
	done := *discardedBy(obj)
	if len(done) == 0 {
		return nil
	}
	k.Release(ctx, obj)
	_, err := store.MutateStatus(ctx, k.Store, obj, func(obj v1alpha1.Object) {
		list := discardedBy(obj)
		*list = slices.DeleteFunc(*list, func(name string) bool { return slices.Contains(done, name) })
	})
	return err
}

// Release deletes the snapshots that an object has given up and that no other has. Their record can go afterwards.
func (k *Keeper) Release(ctx context.Context, obj v1alpha1.Object) {
	for _, snapshot := range *discardedBy(obj) {
		k.mu.Lock()
		shared := workerid.Referenced(k.Store, snapshot)
		k.mu.Unlock()
		if !shared {
			k.Delete(ctx, snapshot)
		}
	}
}

// Delete deletes a snapshot, or puts it in the backlog.
func (k *Keeper) Delete(ctx context.Context, snapshot string) {
	if err := k.delete(ctx, snapshot); err != nil {
		k.Postpone(ctx, snapshot, err)
	}
}

// Postpone puts in the backlog a snapshot that could not be deleted, or an id that could not be purged.
func (k *Keeper) Postpone(ctx context.Context, name string, cause error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if err := k.Backlog.add(ctx, name); err != nil {
		k.Log.Error("a deletion is not recorded, and may leave an orphan", "name", name, "error", errors.Join(cause, err))
	} else {
		k.Log.Warn("will retry", "error", cause)
	}
	k.SweepSoon()
}

func (k *Keeper) delete(ctx context.Context, snapshot string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A recovered actor gives up a snapshot that its maker may still be using.
	foreign, err := k.Orphans.Foreign(ctx, snapshot)
	if err == nil && !foreign {
		err = k.Workers.DeleteSnapshot(ctx, snapshot)
	}
	if err != nil {
		return fmt.Errorf("delete snapshot %s: %w", snapshot, err)
	}
	return nil
}
