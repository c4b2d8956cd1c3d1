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

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

const callTimeout = time.Minute

// Config is what a Collector works with.
type Config struct {
	Store   store.Store
	Workers *workers.Set
	Orphans *orphans.Finder
	Backlog *Backlog
	Log     *slog.Logger
}

// Collector orders the taking of references against collection, and deletes on the workers.
type Collector struct {
	Config
	discards, sweeps *queue.Queue

	mu sync.RWMutex
}

// NewCollector returns a collector that needs Observe called for each change of the store.
func NewCollector(config Config) *Collector {
	c := &Collector{Config: config}
	c.discards = queue.New("discards", config.Log, c.reconcile)
	c.sweeps = queue.NewWithBackoff("sweeps", config.Log, backoff.Policy{First: sweepRetry, Max: sweepInterval}, c.sweep)
	return c
}

// Run works until ctx ends.
func (c *Collector) Run(ctx context.Context) {
	c.sweeps.Add(everything)
	queue.RunAll(ctx, c.discards, c.sweeps)
}

// Bind runs a function that reads a reference to a revision or a snapshot and stores a copy of it. Many run at once.
// It must not call the worker.
func (c *Collector) Bind(bind func() error) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return bind()
}

// Collect runs a function that counts references, while no copy of one is under way. It must not call the worker.
func (c *Collector) Collect(collect func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return collect()
}

// discardedBy returns an object's list of the snapshots that it has given up, not a copy.
func discardedBy(obj v1alpha1.Object) *[]string {
	switch obj := obj.(type) {
	case *v1alpha1.Actor:
		return &obj.Status.Discarded
	case *v1alpha1.Checkpoint:
		return &obj.Status.Discarded
	case *v1alpha1.Revision:
		return &obj.Status.Discarded
	}
	return new([]string)
}

// Observe queues an object that has given up a snapshot. Whoever removes an object calls Release itself.
func (c *Collector) Observe(change store.Change) {
	if len(*discardedBy(change.New)) > 0 && change.New.GetDeletionTimestamp() == nil {
		c.discards.Add(store.KeyOf(change.New))
	}
}

func (c *Collector) reconcile(ctx context.Context, key store.Key) error {
	obj := c.Store.Get(key)
	done := *discardedBy(obj)
	if len(done) == 0 {
		return nil
	}
	c.Release(ctx, obj)
	_, err := store.MutateStatus(ctx, c.Store, obj, func(obj v1alpha1.Object) {
		list := discardedBy(obj)
		*list = slices.DeleteFunc(*list, func(name string) bool { return slices.Contains(done, name) })
	})
	return err
}

// Release deletes the snapshots that an object has given up and that no other has. Their record can go afterwards.
func (c *Collector) Release(ctx context.Context, obj v1alpha1.Object) {
	for _, snapshot := range *discardedBy(obj) {
		c.mu.Lock()
		shared := workerid.Referenced(c.Store, snapshot)
		c.mu.Unlock()
		if !shared {
			c.Delete(ctx, snapshot)
		}
	}
}

// Delete deletes a snapshot, or puts it in the backlog.
func (c *Collector) Delete(ctx context.Context, snapshot string) {
	if err := c.delete(ctx, snapshot); err != nil {
		c.Postpone(ctx, snapshot, err)
	}
}

// Postpone puts in the backlog a snapshot that could not be deleted, or an id that could not be purged.
func (c *Collector) Postpone(ctx context.Context, name string, cause error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if err := c.Backlog.add(ctx, name); err != nil {
		c.Log.Error("a deletion is not recorded, and may leave an orphan", "name", name, "error", errors.Join(cause, err))
	} else {
		c.Log.Warn("will retry", "error", cause)
	}
	c.SweepSoon()
}

func (c *Collector) delete(ctx context.Context, snapshot string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A recovered actor gives up a snapshot that its maker may still be using.
	foreign, err := c.Orphans.Foreign(ctx, snapshot)
	if err == nil && !foreign {
		err = c.Workers.DeleteSnapshot(ctx, snapshot)
	}
	if err != nil {
		return fmt.Errorf("delete snapshot %s: %w", snapshot, err)
	}
	return nil
}
