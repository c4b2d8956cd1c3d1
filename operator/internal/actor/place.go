package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/pools"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
)

// place gives a starting actor a worker, and stores that. If it has none, it is queued again when there may be room.
func (c *Controller) place(ctx context.Context, actor *v1alpha1.Actor, bound *v1alpha1.Revision) (placed bool, err error) {
	if c.Pools == nil {
		return true, nil
	}
	id, key := workerid.Actor(actor), store.KeyOf(actor)
	// An earlier try may have started it, and until its worker says otherwise it may go nowhere else.
	if err := c.Fleet.Terminate(ctx, id); err != nil {
		return false, errors.Join(err, c.progress(ctx, actor, condition.Readiness{Reason: v1alpha1.ReasonWorkerUnavailable, Message: fmt.Sprintf(
			"worker %s may have started the actor and does not answer: the actor moves once it does, or once its pod is gone", actor.Status.Worker)}))
	}
	home, refusal := c.Pools.Place(id, actor.Status.Epoch, pools.Request{
		Owner: key, Pool: revision.PoolOf(c.Store, bound), Snapshot: cmp.Or(actor.Status.Snapshot, bound.Status.Snapshot),
		Retry: func() { c.queue.Add(key) },
	})
	readiness := cmp.Or(refusal, new(condition.Preparing("restoring")))
	_, err = c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		status.Worker, status.WorkerUID, status.Epoch = home.Worker, home.WorkerUID, max(status.Epoch, home.Epoch)
		readiness.Write(&status.Conditions, actor.Generation)
	})
	if err != nil {
		// The home is kept, since the write may yet be stored and its epoch must not be used twice.
		return false, err
	}
	if refusal != nil && refusal.Reason != v1alpha1.ReasonPreparing && *refusal != condition.Of(actor.Status.Conditions) {
		c.Store.Record(actor, corev1.EventTypeWarning, refusal.Reason, refusal.Message)
	}
	return refusal == nil, nil
}

// unplace gives up the home of an actor that has no sandbox and will not be started.
func (c *Controller) unplace(id string) {
	if c.Pools != nil {
		c.Pools.Release(id)
	}
}

// unplaced reports whether a starting actor has been refused a worker.
func unplaced(actor *v1alpha1.Actor) bool {
	reason := condition.Of(actor.Status.Conditions).Reason
	return actor.Status.Phase == v1alpha1.ActorStarting && (reason == v1alpha1.ReasonNoCapacity || reason == v1alpha1.ReasonReferenceNotFound)
}

// suspendForDrain suspends a running actor whose worker is draining. It then resumes by itself, on another.
func (c *Controller) suspendForDrain(ctx context.Context, actor *v1alpha1.Actor) error {
	key := store.KeyOf(actor)
	if wait := time.Until(c.retries.of(actor).drain.due); wait > 0 {
		c.queue.AddAfter(key, wait)
		return nil
	}
	if err := c.bulk.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.bulk.Release(1)
	err := c.suspend(ctx, actor, v1alpha1.ReasonDrained)
	if after, _ := store.Latest(c.Store, actor); after.Status.Phase == v1alpha1.ActorRunning {
		c.queue.AddAfter(key, c.retries.of(actor).drain.postpone(drainBackoff))
	}
	return err
}

// rollBack starts an actor again from its last snapshot, once its worker is known to have lost it.
func (c *Controller) rollBack(ctx context.Context, actor *v1alpha1.Actor) error {
	cause := "its sandbox is gone, as after a reboot"
	if c.Pools != nil {
		cause = fmt.Sprintf("worker %s was lost or restarted", actor.Status.Worker)
	}
	message := fmt.Sprintf("%s: the actor resumes from %s, and what it did since is lost", cause, startingPoint(actor))
	_, err := c.move(ctx, actor, SandboxLost, func(status *v1alpha1.ActorStatus) {
		status.Worker, status.WorkerUID, status.PendingSnapshot = "", "", nil
		enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("restoring"))
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionWorkerLost)
		condition.Set(&status.Conditions, actor.Generation, v1alpha1.ConditionWorkerLost, true, v1alpha1.ReasonRolledBack, message)
	})
	if err == nil {
		c.Store.Record(actor, corev1.EventTypeWarning, v1alpha1.ConditionWorkerLost, message)
	}
	return err
}
