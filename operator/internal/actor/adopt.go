package actor

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// adopt makes the status agree with a sandbox that is running although the store does not say so, or says so of another
// worker. That follows a start which was never stored, a recovery, or the restore of an older store, and in the last two
// the sandbox holds work that is nowhere else. found means that the status has changed, and the actor is queued again.
func (c *Controller) adopt(ctx context.Context, actor *v1alpha1.Actor) (found bool, err error) {
	id, key, bound := workerid.Actor(actor), store.KeyOf(actor), revision.Of(c.Store, actor)
	seen := c.Workers.Status(id)
	if seen != nil && seen.GetPhase() == workerv1.ActorStatus_PHASE_UNSPECIFIED && actor.Status.Phase == v1alpha1.ActorStarting {
		// Its worker has not been heard from. If it cannot be, the start says so and ends nothing.
		seen, _ = c.Workers.Lookup(ctx, id)
	}
	if bound == nil || actor.Status.Phase == v1alpha1.ActorPending || seen.GetPhase() != workerv1.ActorStatus_RUNNING {
		return false, nil
	}
	placement := c.Workers.PlacementOf(id)
	awakeAlready := actor.Status.Phase == v1alpha1.ActorRunning || actor.Status.Phase == v1alpha1.ActorSuspending
	agrees := awakeAlready && placement.Epoch == actor.Status.Epoch
	agrees = agrees && actor.Status.Files.Generation >= int64(seen.GetFiles().GetGeneration())
	if agrees && c.Delivery.Has(id) {
		return false, nil
	}
	// The status that was seen last may be that of a sandbox which has just been suspended.
	if last, err := c.Workers.Lookup(ctx, id); last.GetPhase() != workerv1.ActorStatus_RUNNING {
		return false, err
	}
	c.Delivery.Adopt(id, key, bound)
	c.Delivery.Recheck(id)
	c.queue.Add(key)
	if agrees {
		return false, nil
	}
	report, starting := c.reportOn(actor, seen.GetFiles()), actor.Status.Phase == v1alpha1.ActorStarting
	actor, err = c.move(ctx, actor, FoundRunning, func(status *v1alpha1.ActorStatus) {
		status.Worker, status.WorkerUID, status.Epoch = c.Workers.WorkerOf(id), placement.WorkerUID, placement.Epoch
		status.TrustedRoot, status.Files.Boot = seen.GetTrustedRoot(), false
		rememberWorker(status)
		followGeneration(status, seen)
		if starting {
			recordStart(status, actor.Generation, report, seen)
		}
		if !awakeAlready {
			enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("found running"))
			c.enterRunning(status, actor)
			status.Activations++
		}
	})
	if err != nil || awakeAlready {
		return true, err
	}
	c.Store.Record(actor, corev1.EventTypeNormal, "Started", "its sandbox was found running")
	return true, nil
}
