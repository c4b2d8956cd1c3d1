package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// maxConflictBytes keeps an actor's status small, whatever its files are called.
const maxConflictBytes = 64 << 10

// upgrading reports whether a request changes the revision or the runsc build under an actor's files.
func upgrading(request *v1alpha1.RequestStatus) bool {
	return request != nil && request.Action == v1alpha1.ActionUpgrade && request.Target.Revision != ""
}

// takeRequest stores the intent to carry out a request, or refuses it. Until then the actor is untouched.
func (c *Controller) takeRequest(ctx context.Context, actor *v1alpha1.Actor, request *v1alpha1.ActorRequest) error {
	if last := actor.Status.LastRequest; last.In(v1alpha1.RequestStarting) && upgrading(last) {
		return c.undoRequest(ctx, actor, condition.Readiness{Reason: v1alpha1.ReasonSuperseded, Message: "a later request came before the new revision was ready"})
	}
	checked := planRequest(c.Store, actor, request)
	if checked.refusal == nil {
		checked.refusal = c.checkWorkers(ctx, actor, checked.target.Snapshot)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	defer c.queue.Add(store.KeyOf(actor))
	return c.Collector.Bind(func() error {
		// Its target may have been deleted while the workers were asked.
		if checked.refusal == nil && planRequest(c.Store, actor, request) != checked {
			return nil
		}
		taken := &v1alpha1.RequestStatus{Serial: request.Serial, Action: request.Action, Checkpoint: request.Checkpoint}
		_, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
			// The generation stands for the request, so it neither wakes nor suspends the actor by itself.
			if phaseOf(status) != v1alpha1.ActorPending {
				acknowledge(status, actor)
			}
			if status.LastRequest = taken; checked.refusal != nil {
				failRequest(status, *checked.refusal)
				return
			}
			taken.Phase, taken.Target, taken.Message, taken.Before = v1alpha1.RequestStopping, checked.target, condition.Text(checked.note), priorState(status)
			if status.Phase == v1alpha1.ActorRunning {
				markUnsaved(status)
			}
		})
		if err == nil && checked.refusal != nil {
			c.Store.Record(actor, corev1.EventTypeWarning, string(request.Action)+"Failed", checked.refusal.Message)
		} else if err == nil {
			c.Store.Record(actor, corev1.EventTypeNormal, string(request.Action), describeRequest(taken))
		}
		return err
	})
}

func describeRequest(request *v1alpha1.RequestStatus) string {
	switch {
	case request.Message != "":
		return request.Message
	case upgrading(request):
		return "booting revision " + request.Target.Revision + " on its files"
	case request.Checkpoint != "":
		return "returning to checkpoint/" + request.Checkpoint
	case request.Action == v1alpha1.ActionRevert:
		return "returning to its last snapshot"
	}
	return "booting on its files"
}

func priorState(status *v1alpha1.ActorStatus) v1alpha1.PriorState {
	prior := v1alpha1.PriorState{Phase: status.Phase}
	switch status.Phase {
	case v1alpha1.ActorSuspended:
		prior.Reason = condition.Get(status.Conditions, v1alpha1.ConditionSuspended).Reason
	case v1alpha1.ActorFailed:
		readiness := condition.Of(status.Conditions)
		prior.Reason, prior.Message, prior.ExitCode = readiness.Reason, readiness.Message, status.ExitCode
	}
	return prior
}

// stopForRequest ends an actor's sandbox, saves what it may have to go back to, and has it start on the request's target.
func (c *Controller) stopForRequest(ctx context.Context, actor *v1alpha1.Actor) error {
	crash.At(crash.RequestStored)
	id, request := workerid.Actor(actor), actor.Status.LastRequest
	reverting := request.Action == v1alpha1.ActionRevert
	if actor.Status.Phase == v1alpha1.ActorRunning {
		last, err := c.Workers.Lookup(ctx, id)
		if err != nil {
			return c.delayRequest(ctx, actor, err)
		}
		// An upgrade may need the memory back, and files that are in memory outlast it only in a snapshot. A worker of
		// the first release has them all there, and says nothing of them.
		inMemory := last.GetFiles() == nil || last.GetFiles().GetInMemory()
		if last.GetPhase() == workerv1.ActorStatus_RUNNING && (upgrading(request) || !reverting && inMemory) {
			return c.suspendForRequest(ctx, actor)
		}
		c.Drain(ctx, actor.UID)
	}
	err := c.Workers.Terminate(ctx, id)
	if err != nil {
		return c.delayRequest(ctx, actor, err)
	}
	crash.At(crash.RequestStopped)
	if actor.Status.Files.Unsaved && (reverting || upgrading(request)) {
		// Damage deep in a revert's target shows only when it is restored. A revert goes ahead without this way back,
		// since it may be the cure for a full disk.
		if actor, err = c.saveFiles(ctx, actor, !reverting); err != nil && !reverting {
			return c.abandonRequest(ctx, actor, condition.OfError(v1alpha1.ReasonSnapshotFailed, fmt.Errorf("its files could not be saved: %w", err)))
		}
	}
	_, err = c.move(ctx, actor, Requested, func(status *v1alpha1.ActorStatus) {
		request := status.LastRequest
		request.Phase, request.Reason, status.PendingSnapshot = v1alpha1.RequestStarting, "", nil
		enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing(describeRequest(request)))
		if status.Files.Boot = request.Target.Revision == ""; status.Files.Boot {
			return
		}
		if !status.Files.Unsaved {
			request.Before.SavedState = status.SavedState()
		}
		if reverting {
			status.SetSavedState(request.Target)
		} else {
			upgradeTo(status, request.Target.Revision)
		}
		nextGeneration(status)
	})
	if err == nil {
		c.queue.Add(store.KeyOf(actor))
	}
	return err
}

// upgradeTo keeps the last snapshot's files. Its memory is left to a revert, also on the same revision, where it has the old runsc.
func upgradeTo(status *v1alpha1.ActorStatus, name string) {
	if status.Snapshot != "" {
		status.SnapshotInfo.Revision = cmp.Or(status.SnapshotInfo.Revision, status.Revision)
	}
	status.Files.Boot, status.Revision = status.Revision == name, name
}

// delayRequest tells those who wait that the actor's sandbox cannot be ended yet.
func (c *Controller) delayRequest(ctx context.Context, actor *v1alpha1.Actor, cause error) error {
	_, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { status.LastRequest.Reason = v1alpha1.ReasonWorkerUnavailable })
	return errors.Join(cause, err)
}

func (c *Controller) suspendForRequest(ctx context.Context, actor *v1alpha1.Actor) error {
	if err := c.suspend(ctx, actor, v1alpha1.ReasonRestarting); err != nil {
		return err
	}
	actor, err := store.Latest(c.Store, actor)
	if err != nil || actor.Status.Phase != v1alpha1.ActorRunning {
		return err
	}
	refusal := condition.Get(actor.Status.Conditions, v1alpha1.ConditionSuspended)
	return c.abandonRequest(ctx, actor, condition.Readiness{Reason: v1alpha1.ReasonSuspendFailed, Message: refusal.Message})
}

// abandonRequest fails a request that has not changed the actor's state.
func (c *Controller) abandonRequest(ctx context.Context, actor *v1alpha1.Actor, cause condition.Readiness) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { failRequest(status, cause) })
	if err == nil {
		c.Store.Record(actor, corev1.EventTypeWarning, string(actor.Status.LastRequest.Action)+"Failed", cause.Message)
	}
	return err
}

// failStart records a start that has failed. After an upgrade or a revert, the actor goes back.
func (c *Controller) failStart(ctx context.Context, actor *v1alpha1.Actor, end ending) error {
	if request := actor.Status.LastRequest; request.In(v1alpha1.RequestStarting) && request.Before.Revision != "" {
		return c.undoRequest(ctx, actor, end.Readiness)
	}
	if end.unusable && actor.Status.Snapshot != "" && !boots(actor) {
		end.Message += fmt.Sprintf("\n`sluice restart %s` boots the actor on its files, without that memory.", actor.Name)
	}
	return c.fail(ctx, actor, StartFailed, end)
}

// undoRequest puts a starting actor back as the request found it. What the new sandbox wrote goes with its generation.
func (c *Controller) undoRequest(ctx context.Context, actor *v1alpha1.Actor, cause condition.Readiness) error {
	if err := c.Workers.Terminate(ctx, workerid.Actor(actor)); err != nil {
		return err
	}
	action, before := actor.Status.LastRequest.Action, actor.Status.LastRequest.Before
	if action == v1alpha1.ActionUpgrade {
		cause.Message = fmt.Sprintf("revision %s did not become ready, so the actor goes back to revision %s as it was: %s",
			actor.Status.Revision, before.Revision, cause.Message)
	} else {
		cause.Message = "the actor keeps the files that it had: " + cause.Message
	}
	_, err := c.move(ctx, actor, RequestUndone, func(status *v1alpha1.ActorStatus) {
		status.SetSavedState(before.SavedState)
		status.Files.Boot = false
		nextGeneration(status)
		failRequest(status, cause)
		switch before.Phase {
		case v1alpha1.ActorSuspended:
			enterSuspended(status, actor, before.Reason, 0)
		case v1alpha1.ActorFailed:
			enterFailed(status, actor, condition.Readiness{Reason: before.Reason, Message: before.Message}, before.ExitCode)
		default:
			status.LastRequest.Phase = v1alpha1.RequestUndoing
			enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("going back to what it was"))
		}
	})
	if err != nil {
		return err
	}
	crash.At(crash.RequestUndone)
	c.Store.Record(actor, corev1.EventTypeWarning, string(action)+"Failed", cause.Message)
	c.queue.Add(store.KeyOf(actor))
	return nil
}

// endRequest gives a request its outcome, and lets go of what it held.
func endRequest(request *v1alpha1.RequestStatus, outcome v1alpha1.RequestPhase) {
	request.Phase, request.Target, request.Before = outcome, v1alpha1.SavedState{}, v1alpha1.PriorState{}
}

func failRequest(status *v1alpha1.ActorStatus, cause condition.Readiness) {
	status.LastRequest.Reason, status.LastRequest.Message = cause.Reason, condition.Text(cause.Message)
	endRequest(status.LastRequest, v1alpha1.RequestFailed)
}

// failRequestAtStart ends the request, if any, that was waiting for a start which has failed.
func failRequestAtStart(status *v1alpha1.ActorStatus, cause condition.Readiness) {
	switch request := status.LastRequest; {
	case request.In(v1alpha1.RequestStarting):
		failRequest(status, cause)
	case request.In(v1alpha1.RequestUndoing):
		failRequest(status, condition.Readiness{Reason: request.Reason, Message: request.Message + "\nIt then failed to start: " + cause.Message})
	}
}

// completeRequest ends the request, if any, that was waiting for a start which has succeeded.
func completeRequest(status *v1alpha1.ActorStatus, files *workerv1.Files) {
	switch request := status.LastRequest; {
	case request.In(v1alpha1.RequestUndoing):
		endRequest(request, v1alpha1.RequestFailed)
	case request.In(v1alpha1.RequestStarting):
		endRequest(request, v1alpha1.RequestSucceeded)
		// The worker repeats an upgrade's conflicts for each boot of the same generation of files.
		if request.Action == v1alpha1.ActionRestart {
			return
		}
		request.ConflictCount = int64(files.GetConflictCount())
		size := 0
		for _, path := range files.GetConflicts() {
			path = printable.Line(path)
			if size += len(path); size > maxConflictBytes {
				break
			}
			request.Conflicts = append(request.Conflicts, path)
		}
	}
}
