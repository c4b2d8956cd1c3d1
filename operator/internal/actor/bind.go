package actor

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// RevisionFor returns the revision that a new actor of a source gets, as revision.Usable does.
func RevisionFor(r store.Reader, key store.Key) (*v1alpha1.Revision, *condition.Readiness) {
	source := store.Get[v1alpha1.Source](r, key)
	if source == nil {
		return nil, missing(key)
	}
	ready, failure := revision.Usable(r, source)
	if failure != nil {
		failure.Message = fmt.Sprintf("%s is not ready: %s", key, failure.Message)
	}
	return ready, failure
}

func missing(key store.Key) *condition.Readiness {
	return &condition.Readiness{
		Reason:  v1alpha1.ReasonReferenceNotFound,
		Message: fmt.Sprintf("%s does not exist in namespace %s", key, key.Namespace),
	}
}

// bind gives a new actor its source's latest good revision.
func (c *Controller) bind(ctx context.Context, actor *v1alpha1.Actor) error {
	key := store.Beside(actor, actor.Spec.SourceRef.Kind, actor.Spec.SourceRef.Name)
	return c.Collector.Bind(func() error {
		ready, failure := RevisionFor(c.Store, key)
		if ready == nil {
			return c.keepPending(ctx, actor, failure, "waiting for the golden snapshot of "+key.String())
		}
		_, err := c.move(ctx, actor, Bound, func(status *v1alpha1.ActorStatus) {
			status.Revision, status.SourceUID = ready.Name, ready.Spec.SourceUID
			leavePending(status, actor)
		})
		return err
	})
}

// keepPending shows why an actor has no revision: a failure if there is one, and otherwise what it is waiting for.
func (c *Controller) keepPending(ctx context.Context, actor *v1alpha1.Actor, failure *condition.Readiness, waiting string) error {
	if failure == nil {
		failure = new(condition.Preparing(waiting))
	}
	_, err := c.move(ctx, actor, StartedOver, func(status *v1alpha1.ActorStatus) {
		status.Revision, status.SourceUID = "", ""
		enter(status, actor.Generation, v1alpha1.ActorPending, *failure)
	})
	return err
}

func leavePending(status *v1alpha1.ActorStatus, actor *v1alpha1.Actor) {
	status.PendingSnapshot = nil
	if suspendWanted(actor) {
		enterSuspended(status, actor, v1alpha1.ReasonRequested, 0)
	} else {
		enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("restoring"))
	}
}

// fork gives a new actor its parent's revision and state. A suspended parent's snapshot is shared, and a running
// parent has one taken.
func (c *Controller) fork(ctx context.Context, actor *v1alpha1.Actor) error {
	if interrupted := pendingName(&actor.Status); interrupted != "" {
		return c.resumeFork(ctx, actor, interrupted)
	}
	var running *v1alpha1.Actor
	err := c.Collector.Bind(func() (err error) {
		key := store.Beside(actor, v1alpha1.KindActor, actor.Spec.ForkFrom)
		parent := store.Get[*v1alpha1.Actor](c.Store, key)
		failure := forkObstacle(c.Store, key, parent, actor)
		if failure != nil || parent.Status.Phase != v1alpha1.ActorRunning && parent.Status.Phase != v1alpha1.ActorSuspended {
			return c.keepPending(ctx, actor, failure, "waiting for "+key.String()+" to be running or suspended")
		}
		if parent.Status.Phase == v1alpha1.ActorRunning {
			running = parent
		}
		asked := actor
		actor, err = c.move(ctx, actor, Bound, func(status *v1alpha1.ActorStatus) {
			status.Revision, status.SourceUID, status.InheritedParams = parent.Status.Revision, parent.Status.SourceUID, params(parent)
			status.TrustedRoot = parent.Status.TrustedRoot
			if running == nil {
				status.Snapshot = parent.Status.Snapshot
				leavePending(status, asked)
				return
			}
			status.PendingSnapshot = &v1alpha1.PendingSnapshot{Name: c.Workers.NewSnapshot(workerid.Actor(parent))}
			enter(status, asked.Generation, v1alpha1.ActorPending, condition.Preparing("taking a snapshot of "+key.String()))
		})
		return err
	})
	if err != nil || running == nil {
		return err
	}
	crash.At(crash.ForkStored)
	return c.snapshotParent(ctx, actor, running)
}

func forkObstacle(r store.Reader, key store.Key, parent, fork *v1alpha1.Actor) *condition.Readiness {
	if parent == nil || parent.DeletionTimestamp != nil {
		return missing(key)
	}
	if parent.Status.Phase == v1alpha1.ActorFailed || blocked(parent) || notAdopted(parent) {
		failure := condition.Of(parent.Status.Conditions)
		failure.Message = fmt.Sprintf("%s cannot be forked until it runs: %s", key, failure.Message)
		return &failure
	}
	bound := revision.Of(r, parent)
	if ref := fork.Spec.SourceRef; ref.Name != "" && bound != nil && ref != bound.Spec.SourceRef {
		return &condition.Readiness{
			Reason:  v1alpha1.ReasonInvalidSpec,
			Message: fmt.Sprintf("%s comes from %s and not %s: leave sourceRef out of a fork", key, bound.Spec.SourceRef, ref),
		}
	}
	return nil
}

func (c *Controller) snapshotParent(ctx context.Context, actor, parent *v1alpha1.Actor) error {
	// A snapshot that is abandoned could still be published, after its name has been released.
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpointTimeout)
	defer cancel()
	name := pendingName(&actor.Status)
	_, err := c.Workers.Checkpoint(call, &workerv1.CheckpointRequest{
		Id: workerid.Actor(parent), Snapshot: name, Mode: workerv1.CheckpointRequest_FORK, Owner: c.owner(actor),
	})
	if failure := condition.OfError("", err); failure.Reason == v1alpha1.ReasonSnapshotStoreUnavailable {
		// The name stays pending, so the retry asks the store for it, and pauses the parent only once that answers.
		_, written := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { enter(status, actor.Generation, v1alpha1.ActorPending, failure) })
		return errors.Join(fmt.Errorf("take a snapshot of %s: %w", store.KeyOf(parent), err), written)
	}
	switch status.Code(err) {
	case codes.OK:
		return c.commitFork(ctx, actor, name)
	case codes.FailedPrecondition, codes.NotFound, codes.Unavailable:
		// The parent has just been suspended or has ended, or the worker is out of reach. The retry will see which.
		return fmt.Errorf("take a snapshot of %s: %w", store.KeyOf(parent), err)
	}
	failure := condition.OfError(v1alpha1.ReasonSnapshotFailed, err)
	failure.Message = fmt.Sprintf("no snapshot could be taken of %s, which is still running: %s", store.KeyOf(parent), failure.Message)
	_, err = c.move(ctx, actor, ForkFailed, func(status *v1alpha1.ActorStatus) {
		status.Revision, status.SourceUID, status.PendingSnapshot = "", "", nil
		enter(status, actor.Generation, v1alpha1.ActorFailed, failure)
		acknowledge(status, actor.Generation)
	})
	return err
}

func (c *Controller) commitFork(ctx context.Context, actor *v1alpha1.Actor, snapshot string) error {
	_, err := c.move(ctx, actor, Bound, func(status *v1alpha1.ActorStatus) {
		status.Snapshot = snapshot
		leavePending(status, actor)
	})
	return err
}

// resumeFork finishes an interrupted fork if its snapshot was published, and otherwise starts it over.
func (c *Controller) resumeFork(ctx context.Context, actor *v1alpha1.Actor, snapshot string) error {
	published, err := c.Workers.HasSnapshot(ctx, snapshot)
	if err != nil {
		return err
	}
	if published {
		return c.commitFork(ctx, actor, snapshot)
	}
	if actor, err = c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { status.PendingSnapshot = nil }); err != nil {
		return err
	}
	return c.fork(ctx, actor)
}

// params returns what an actor finds under /run/sluice/params.
func params(actor *v1alpha1.Actor) map[string]string {
	all := map[string]string{}
	maps.Copy(all, actor.Status.InheritedParams)
	maps.Copy(all, actor.Spec.Params)
	return all
}
