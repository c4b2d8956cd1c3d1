package actor

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

// workerRequest says which workers will do for an actor.
func (c *Controller) workerRequest(actor *v1alpha1.Actor, bound *v1alpha1.Revision) workers.Request {
	return workers.Request{
		Owner: store.KeyOf(actor), Pool: revision.Settings(c.Store, bound).WorkerPoolRef, Snapshot: startingSnapshot(actor, bound),
		Last: actor.Status.Files.WorkerUID, Tied: actor.Status.Files.Unsaved, Boots: boots(actor),
	}
}

// place gives a starting actor a worker, and stores that. If it has none, it is queued again when there may be room.
func (c *Controller) place(ctx context.Context, actor *v1alpha1.Actor, bound *v1alpha1.Revision) (placed bool, err error) {
	request := c.workerRequest(actor, bound)
	request.Retry = func() { c.queue.Add(store.KeyOf(actor)) }
	placement, refusal := c.Workers.Place(ctx, workerid.Actor(actor), actor.Status.Epoch, request)
	if refusal != nil && errors.Is(refusal, workers.ErrMustMove) {
		return false, c.moveFiles(ctx, actor, refusal.Message)
	}
	readiness := condition.Preparing("restoring")
	if refusal != nil {
		if readiness = condition.OfError("", refusal); refusal.Retry {
			return false, errors.Join(refusal.Err, c.progress(ctx, actor, readiness))
		}
	} else if placement == (workers.Placement{}) {
		// There is nothing to store.
		return true, nil
	}
	// An earlier try may have run, and made backups, without the operator hearing of it.
	lost := c.gone(actor.Status.Worker, actor.Status.WorkerUID) || c.filesLost(actor)
	lost = lost && condition.Get(actor.Status.Conditions, v1alpha1.ConditionWorkerLost).Reason != v1alpha1.ReasonRecovering
	_, err = c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		if rememberWorker(status); lost {
			noteLoss(status, actor.Generation, "worker "+status.Files.Worker+" was lost")
		}
		status.Worker, status.WorkerUID, status.Epoch = placement.Worker, placement.WorkerUID, max(status.Epoch, placement.Epoch)
		rememberWorker(status)
		readiness.Write(&status.Conditions, actor.Generation)
	})
	if err != nil {
		// The placement is kept, since the write may yet be stored and its epoch must not be used twice.
		return false, err
	}
	if readiness.Reason != v1alpha1.ReasonPreparing && readiness != condition.Of(actor.Status.Conditions) {
		c.Store.Record(actor, corev1.EventTypeWarning, readiness.Reason, readiness.Message)
	}
	if lost && refusal == nil {
		// The start must see what has just been stored.
		c.queue.Add(store.KeyOf(actor))
	}
	return refusal == nil && !lost, nil
}

// gone reports whether a pool's worker no longer has a pod.
func (c *Controller) gone(worker string, uid types.UID) bool {
	return uid != "" && c.Workers.UIDOf(worker) != uid
}

// filesLost reports whether the worker that had an actor's unsaved files is gone, which leaves those of its newest backup.
func (c *Controller) filesLost(actor *v1alpha1.Actor) bool {
	files := actor.Status.Files
	return files.Unsaved && c.gone(files.Worker, files.WorkerUID)
}

// noteLoss has the next start look for backups, and say what it found.
func noteLoss(status *v1alpha1.ActorStatus, generation int64, cause string) {
	markUnsaved(status)
	meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionWorkerLost)
	condition.Set(&status.Conditions, generation, v1alpha1.ConditionWorkerLost, true, v1alpha1.ReasonRecovering, cause)
}

// moveFiles frees a starting actor from a worker that has its newest files and cannot run it.
func (c *Controller) moveFiles(ctx context.Context, actor *v1alpha1.Actor, why string) error {
	actor, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { status.Worker, status.WorkerUID = "", "" })
	if err == nil {
		actor, err = c.saveFiles(ctx, actor, true)
	}
	if err != nil {
		stuck := condition.OfError(v1alpha1.ReasonNoCapacity, err)
		stuck.Message = why + ", which has failed so far: " + stuck.Message
		return errors.Join(err, c.progress(ctx, actor, stuck))
	}
	c.Store.Record(actor, corev1.EventTypeNormal, "Moving", why)
	c.queue.Add(store.KeyOf(actor))
	return nil
}

// unplaced reports whether a starting actor has been refused a worker.
func unplaced(actor *v1alpha1.Actor) bool {
	reason := condition.Of(actor.Status.Conditions).Reason
	return actor.Status.Phase == v1alpha1.ActorStarting && (reason == v1alpha1.ReasonNoCapacity || reason == v1alpha1.ReasonReferenceNotFound)
}

// suspendForDrain suspends a running actor whose worker is draining. It then resumes by itself, on another.
func (c *Controller) suspendForDrain(ctx context.Context, actor *v1alpha1.Actor) error {
	key := store.KeyOf(actor)
	if wait := time.Until(c.retriesOf(actor).drain.due); wait > 0 {
		c.queue.AddAfter(key, wait)
		return nil
	}
	if err := c.bulk.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.bulk.Release(1)
	err := c.suspend(ctx, actor, v1alpha1.ReasonDrained)
	if after, _ := store.Latest(c.Store, actor); after.Status.Phase == v1alpha1.ActorRunning {
		c.queue.AddAfter(key, c.retriesOf(actor).drain.postpone(drainBackoff))
	}
	return err
}

// startAfterLoss starts an actor again once its worker is known to have lost its sandbox. What else is lost shows only
// in that start, which completes the condition.
func (c *Controller) startAfterLoss(ctx context.Context, actor *v1alpha1.Actor) error {
	cause := "its sandbox is gone, as after a reboot"
	if actor.Status.WorkerUID != "" {
		cause = fmt.Sprintf("worker %s was lost or restarted", actor.Status.Worker)
	}
	_, err := c.move(ctx, actor, SandboxLost, func(status *v1alpha1.ActorStatus) {
		noteLoss(status, actor.Generation, cause)
		status.Worker, status.WorkerUID, status.PendingSnapshot = "", "", nil
		enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("restoring"))
	})
	if err == nil {
		c.Store.Record(actor, corev1.EventTypeWarning, v1alpha1.ConditionWorkerLost, cause)
	}
	return err
}
