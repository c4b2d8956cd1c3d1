package actor

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// observeCheckpoint queues a checkpoint that is still to be taken as a step of its actor, and any other by itself.
func (c *Controller) observeCheckpoint(change store.Change, checkpoint *v1alpha1.Checkpoint) {
	key := store.KeyOf(checkpoint)
	if checkpoint.Finished() || checkpoint.Spec.RecoverFrom != "" {
		c.checkpoints.Add(key)
	} else if change.SpecChanged() {
		c.queue.Add(store.Beside(checkpoint, v1alpha1.KindActor, checkpoint.Spec.ActorRef.Name))
	}
	c.queueAwaiting(key)
}

// reconcileCheckpoint recovers or removes a checkpoint. Neither involves its actor, so neither holds that up.
func (c *Controller) reconcileCheckpoint(ctx context.Context, key store.Key) error {
	checkpoint := store.Get[*v1alpha1.Checkpoint](c.Store, key)
	switch {
	case checkpoint == nil || !checkpoint.Finished() && checkpoint.Spec.RecoverFrom == "":
		return nil
	case checkpoint.DeletionTimestamp != nil:
		checkpoint, err := c.writeCheckpoint(ctx, checkpoint, func(status *v1alpha1.CheckpointStatus) { status.Snapshot = "" })
		if err != nil {
			return err
		}
		c.Collector.Release(ctx, checkpoint)
		_, err = store.Mutate(ctx, c.Store, checkpoint, store.Unhold)
		return err
	}
	// A `kubectl replace` takes the finalizer off.
	checkpoint, err := store.Mutate(ctx, c.Store, checkpoint, store.Hold)
	if err != nil || checkpoint.Finished() {
		return err
	}
	return c.recoverCheckpoint(ctx, checkpoint)
}

// deleteAutomatic deletes the checkpoints that the operator has made for an actor.
func (c *Controller) deleteAutomatic(ctx context.Context, actor *v1alpha1.Actor) error {
	var errs []error
	for _, checkpoint := range store.Select[*v1alpha1.Checkpoint](c.Store, store.CheckpointsOf(store.KeyOf(actor))) {
		if uid := checkpoint.Status.ActorUID; automatic(checkpoint) && (uid == actor.UID || !checkpoint.Finished()) {
			if err := c.Store.Delete(ctx, store.KeyOf(checkpoint), checkpoint.UID); !apierrors.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

// writeCheckpoint changes the latest status, and records as discarded a snapshot that the change gives up. It goes
// ahead after ctx has ended, since it may record what the worker has already done.
func (c *Controller) writeCheckpoint(ctx context.Context, checkpoint *v1alpha1.Checkpoint, change func(*v1alpha1.CheckpointStatus)) (*v1alpha1.Checkpoint, error) {
	return store.MutateStatus(context.WithoutCancel(ctx), c.Store, checkpoint, func(latest *v1alpha1.Checkpoint) {
		status, had := &latest.Status, latest.Status.Snapshot
		if change(status); had != "" && had != status.Snapshot {
			status.Discarded = append(status.Discarded, had)
		}
	})
}

// showCheckpoint says what a checkpoint is waiting for.
func (c *Controller) showCheckpoint(ctx context.Context, checkpoint *v1alpha1.Checkpoint, waiting condition.Readiness) error {
	_, err := c.writeCheckpoint(ctx, checkpoint, func(status *v1alpha1.CheckpointStatus) {
		status.Phase = v1alpha1.CheckpointPending
		condition.Set(&status.Conditions, checkpoint.Generation, v1alpha1.ConditionReady, false, waiting.Reason, waiting.Message)
	})
	return err
}

func (c *Controller) markReady(ctx context.Context, checkpoint *v1alpha1.Checkpoint, fill func(*v1alpha1.CheckpointStatus)) error {
	_, err := c.writeCheckpoint(ctx, checkpoint, func(status *v1alpha1.CheckpointStatus) {
		fill(status)
		holds := "the memory and the files"
		if status.SnapshotInfo != (v1alpha1.SnapshotInfo{}) {
			holds = "the files, and not the memory,"
		}
		status.Phase = v1alpha1.CheckpointReady
		condition.Set(&status.Conditions, checkpoint.Generation, v1alpha1.ConditionReady, true, v1alpha1.ReasonReady,
			fmt.Sprintf("it has %s of actor/%s", holds, checkpoint.Spec.ActorRef.Name))
	})
	return err
}

func (c *Controller) failCheckpoint(ctx context.Context, checkpoint *v1alpha1.Checkpoint, cause condition.Readiness) error {
	_, err := c.writeCheckpoint(ctx, checkpoint, func(status *v1alpha1.CheckpointStatus) {
		status.Phase, status.SavedState = v1alpha1.CheckpointFailed, v1alpha1.SavedState{}
		condition.Set(&status.Conditions, checkpoint.Generation, v1alpha1.ConditionReady, false, cause.Reason, cause.Message)
	})
	if err == nil {
		c.Store.Record(checkpoint, corev1.EventTypeWarning, cause.Reason, cause.Message)
	}
	return err
}

// CheckpointObstacle returns why no actor can start from a checkpoint, which may be nil. It returns nil for one that is
// ready, and for one that is being taken.
func CheckpointObstacle(key store.Key, checkpoint *v1alpha1.Checkpoint) *condition.Readiness {
	if checkpoint == nil || checkpoint.DeletionTimestamp != nil {
		return missing(key)
	}
	readiness := condition.Of(checkpoint.Status.Conditions)
	switch readiness.Reason {
	case "", v1alpha1.ReasonPreparing, v1alpha1.ReasonReady:
		return nil
	}
	readiness.Message = fmt.Sprintf("%s is not ready: %s", key, readiness.Message)
	return &readiness
}
