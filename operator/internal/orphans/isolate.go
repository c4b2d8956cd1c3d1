package orphans

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// everyWorker is the one key of an Isolator's queue.
var everyWorker = store.Key{Kind: "Worker", Name: "*"}

// Isolator takes the egress from running sandboxes that no readable object owns, and has the orphans among them outlive
// their worker as snapshots. It needs no snapshot store for the first.
type Isolator struct {
	finder   *Finder
	workers  *workers.Set
	delivery *delivery.Delivery
	queue    *queue.Queue
}

// NewIsolator returns an isolator that needs Observe called for each change of the store.
func NewIsolator(finder *Finder, set *workers.Set, d *delivery.Delivery, log *slog.Logger) *Isolator {
	i := &Isolator{finder: finder, workers: set, delivery: d}
	i.queue = queue.New("orphans", log, func(ctx context.Context, _ store.Key) error { return i.visit(ctx, false) })
	return i
}

// Run looks now and after each Check, until ctx ends.
func (i *Isolator) Run(ctx context.Context) {
	i.Check()
	i.queue.Run(ctx)
}

// Check asks for a look at every worker. It does not block.
func (i *Isolator) Check() { i.queue.Add(everyWorker) }

// Observe notices an actor or a job that goes while its sandbox stays.
func (i *Isolator) Observe(change store.Change) {
	var id string
	switch old := change.Old.(type) {
	case *v1alpha1.Actor:
		id = workerid.Actor(old)
	case *v1alpha1.AgentSandbox:
		id = workerid.Job(old)
	}
	if i.delivery.Has(id) && !i.owned(id) {
		i.Check()
	}
}

// owned reports whether an object keeps a sandbox's policy current. An actor that an older store has as pending does not.
func (i *Isolator) owned(id string) bool {
	return slices.ContainsFunc(workerid.Owners(i.finder.Store, id), func(owner v1alpha1.Object) bool {
		actor, isActor := owner.(*v1alpha1.Actor)
		return !isActor || actor.Status.Revision != ""
	})
}

// SuspendAll turns every such sandbox into a snapshot, since the workers are about to stop.
func (i *Isolator) SuspendAll(ctx context.Context) error { return i.visit(ctx, true) }

func (i *Isolator) visit(ctx context.Context, stopping bool) error {
	var mu sync.Mutex
	var errs []error
	var visits sync.WaitGroup
	for name, worker := range i.finder.Workers() {
		visits.Go(func() {
			if err := i.visitWorker(ctx, worker, stopping); err != nil {
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, fmt.Errorf("worker %s: %w", name, err))
			}
		})
	}
	visits.Wait()
	return errors.Join(errs...)
}

func (i *Isolator) visitWorker(ctx context.Context, worker workerv1.WorkerClient, stopping bool) error {
	listing, err := workers.List(ctx, worker)
	errs := []error{err}
	var running []string
	for id, status := range listing.Statuses {
		switch {
		case !workerid.IsSandbox(id) || status.GetPhase() == workerv1.ActorStatus_FAILED || i.owned(id):
		case workerid.IsBuild(id):
			// No operator goes on with a build that another began.
			_, err := worker.Terminate(ctx, &workerv1.TerminateRequest{Id: id})
			errs = append(errs, err)
		default:
			errs, running = append(errs, i.isolate(ctx, worker, status)), append(running, id)
		}
	}
	if stopping || listing.Info.GetDraining() {
		for _, id := range running {
			errs = append(errs, i.suspend(ctx, worker, id))
		}
	}
	return errors.Join(errs...)
}

func (i *Isolator) isolate(ctx context.Context, worker workerv1.WorkerClient, status *workerv1.ActorStatus) error {
	id := status.GetId()
	// At version 0 the worker has just adopted it, and holds its connections, which is kinder than refusing them.
	for version := status.GetPolicyVersion(); version > 0; {
		answer, err := worker.ApplyPolicy(ctx, &workerv1.ApplyPolicyRequest{Id: id, Policy: &workerv1.Policy{Version: version}})
		if err != nil {
			return fmt.Errorf("take the egress from %s: %w", id, err)
		}
		if answer.GetVersion() == version {
			break
		}
		version = answer.GetVersion()
	}
	if i.owned(id) {
		// It was recovered meanwhile, and its policy may have been the one that was replaced.
		i.delivery.Recheck(id)
	} else {
		i.delivery.Leave(id)
	}
	return nil
}

func (i *Isolator) suspend(ctx context.Context, worker workerv1.WorkerClient, id string) error {
	found, err := i.finder.describe(ctx, id)
	if errors.Is(err, ErrGone) {
		return nil
	}
	if err == nil {
		// Its own record may name no installation, and then any other would take the snapshot for its own.
		found.Owner.Installation = i.finder.Installation
		_, err = worker.Checkpoint(context.WithoutCancel(ctx), &workerv1.CheckpointRequest{
			Id: id, Snapshot: i.workers.NewSnapshotOn(worker), Mode: workerv1.CheckpointRequest_SUSPEND, Owner: found.Owner.Encode(),
		})
	}
	if err != nil {
		return fmt.Errorf("suspend the orphan %s: %w", id, err)
	}
	return nil
}
