package actor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	checkpointTimeout = 30 * time.Minute
	// idleRetry is how long an actor is left running after a suspend failed, however idle it is.
	idleRetry = 5 * time.Minute
)

var suspendMessages = map[string]string{
	v1alpha1.ReasonRequested:                "the actor is suspended, and wakes on a request or `sluice resume`",
	v1alpha1.ReasonIdle:                     "the actor was idle, and wakes on a request or `sluice resume`",
	v1alpha1.ReasonExpired:                  "the actor has expired, and runs for a limited time after a request or `sluice resume`",
	v1alpha1.ReasonShutdown:                 "the daemon stopped, and the next one resumes the actor",
	v1alpha1.ReasonDrained:                  "its worker is stopping, and the actor resumes on another",
	v1alpha1.ReasonRestarting:               "the actor is about to boot on the files of this snapshot",
	v1alpha1.ReasonSnapshotStoreUnavailable: "the actor resumes once it is known to have no later snapshot",
}

// reconcileRunning looks after an actor that was running when last heard of.
func (c *Controller) reconcileRunning(ctx context.Context, actor *v1alpha1.Actor) error {
	id := workerid.Actor(actor)
	if last := c.Workers.Status(id); last.GetPhase() != workerv1.ActorStatus_RUNNING {
		var err error
		if last.GetPhase() != workerv1.ActorStatus_FAILED {
			if last, err = c.Workers.Lookup(ctx, id); err != nil {
				return err
			}
		}
		if last.GetPhase() != workerv1.ActorStatus_RUNNING {
			return c.markDead(ctx, actor, last)
		}
	}
	if err := c.showLimits(ctx, actor, c.Workers.Status(id).GetLimitReached()); err != nil {
		return err
	}
	if err := c.showBackups(ctx, actor, c.Workers.Status(id).GetFiles().GetBackupError()); err != nil {
		return err
	}
	if err := c.showReadiness(ctx, actor); err != nil {
		return err
	}
	if c.usageOf(actor, actor.Status.Usage) != actor.Status.Usage {
		// Every write takes it up.
		if _, err := c.write(ctx, actor, func(*v1alpha1.ActorStatus) {}); err != nil {
			return err
		}
	}
	if !actor.Answered() {
		if suspendWanted(actor) {
			return c.suspend(ctx, actor, v1alpha1.ReasonRequested)
		}
		if _, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { acknowledge(status, actor) }); err != nil {
			return err
		}
	}
	if lackedStore(actor) && c.retryDue(actor) {
		return c.suspend(ctx, actor, v1alpha1.ReasonRequested)
	}
	if expiredTo(actor, v1alpha1.ExpirySuspend) {
		return c.suspendExpired(ctx, actor)
	}
	if last := c.Workers.Status(id); last.GetIdle() && c.retriesOf(actor).claimIdle(last) {
		return c.suspend(ctx, actor, v1alpha1.ReasonIdle)
	}
	if c.Workers.Draining(id) {
		return c.suspendForDrain(ctx, actor)
	}
	return nil
}

// markDead records that a sandbox has ended. last is its final status, or nil if the worker does not know it.
func (c *Controller) markDead(ctx context.Context, actor *v1alpha1.Actor, last *workerv1.ActorStatus) error {
	if kept := c.keptFor(last); kept != nil {
		return c.showKept(ctx, actor, kept)
	}
	id := workerid.Actor(actor)
	end := ending{unsaved: true, restartable: true, Readiness: condition.Readiness{
		Reason:  v1alpha1.ReasonSandboxFailed,
		Message: "the worker no longer has the actor's sandbox, as after a crash or a reboot",
	}}
	if last.GetPhase() == workerv1.ActorStatus_FAILED {
		if err := c.showLimits(ctx, actor, last.GetLimitReached()); err != nil {
			return err
		}
		end.Readiness, end.exitCode = condition.OfStatus(last), last.ExitCode
		c.Delivery.Leave(id)
	} else if err := c.Workers.Terminate(ctx, id); err != nil {
		return err
	} else if later, _ := c.laterSnapshot(ctx, actor); later != nil {
		// A search that fails must not hold up the actors of a lost worker. A snapshot that it misses is still kept.
		return c.fail(ctx, actor, SandboxEnded, ending{Readiness: *later, unsaved: true})
	} else if !suspendWanted(actor) {
		// One that was to be suspended fails instead, or its caller would believe that its memory was kept.
		return c.startAfterLoss(ctx, actor)
	}
	end.Message += c.wayBack(actor, last.GetFiles().GetInMemory())
	return c.fail(ctx, actor, SandboxEnded, end)
}

// suspend records the intent, and carries it out.
func (c *Controller) suspend(ctx context.Context, actor *v1alpha1.Actor, reason string) error {
	actor, err := c.move(ctx, actor, SuspendBegan, func(status *v1alpha1.ActorStatus) {
		if reason == v1alpha1.ReasonExpired && !status.Expiry.Passed(time.Now()) {
			// It has just been given more time.
			return
		}
		status.PendingSnapshot = &v1alpha1.PendingSnapshot{Name: c.Workers.NewSnapshot(workerid.Actor(actor)), Reason: reason}
		enter(status, actor.Generation, v1alpha1.ActorSuspending, condition.Readiness{Reason: v1alpha1.ReasonSuspending, Message: "taking a snapshot"})
	})
	if err != nil || actor.Status.Phase != v1alpha1.ActorSuspending {
		return err
	}
	crash.At(crash.SuspendStored)
	// The router admits nothing once the phase is stored. An idle suspend gives way to a request instead of waiting.
	if reason != v1alpha1.ReasonIdle {
		c.Drain(ctx, actor.UID)
	}
	return c.checkpoint(ctx, actor)
}

// checkpoint takes the pending snapshot. The worker makes calls on one actor take turns, so repeating the call is
// also how an interrupted one is waited for.
func (c *Controller) checkpoint(ctx context.Context, actor *v1alpha1.Actor) error {
	// Never abandoned: the worker might still end the sandbox, and the snapshot would be all that is left of it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpointTimeout)
	defer cancel()
	id, pending := workerid.Actor(actor), *actor.Status.PendingSnapshot
	request := &workerv1.CheckpointRequest{
		Id: id, Snapshot: pending.Name, Mode: workerv1.CheckpointRequest_SUSPEND, OnlyIfIdle: pending.Reason == v1alpha1.ReasonIdle,
		Owner: c.owner(actor).Encode(),
	}
	taken, refusal := c.Workers.Checkpoint(ctx, request)
	if status.Code(refusal) == codes.Unavailable {
		taken, refusal = c.Workers.Checkpoint(ctx, request)
	}
	if refusal == nil {
		return c.markSuspended(ctx, actor, taken)
	}
	if status.Code(refusal) == codes.Unavailable {
		// The snapshot may be under way beyond a broken network, so its name must stay referred to.
		return refusal
	}

	last, err := c.Workers.Lookup(ctx, id)
	if err != nil {
		return errors.Join(refusal, err)
	}
	if last.GetPhase() == workerv1.ActorStatus_RUNNING {
		return c.undoSuspend(ctx, actor, refusal)
	}
	switch published, err := c.Workers.HasSnapshot(ctx, pending.Name); {
	case err != nil:
		return err
	case published:
		return c.markSuspended(ctx, actor, nil)
	}
	return c.markDead(ctx, actor, last)
}

// markSuspended takes the worker's answer, or nil if that was lost.
func (c *Controller) markSuspended(ctx context.Context, actor *v1alpha1.Actor, taken *workerv1.CheckpointResponse) error {
	version := c.Delivery.State(workerid.Actor(actor)).Version()
	c.Delivery.Leave(workerid.Actor(actor))
	pending := *actor.Status.PendingSnapshot
	_, err := c.move(ctx, actor, SnapshotTaken, func(status *v1alpha1.ActorStatus) {
		status.PolicyVersion = max(status.PolicyVersion, version)
		status.Snapshot, status.SnapshotInfo, status.PendingSnapshot = pending.Name, v1alpha1.SnapshotInfo{}, nil
		status.Backoff = v1alpha1.RestartBackoff{}
		nextGeneration(status)
		enterSuspended(status, actor, pending.Reason, int32(taken.GetExecProcesses()))
		status.Usage.Snapshot, status.Usage.SnapshotBytes = pending.Name, taken.GetStoredBytes()
	})
	if err != nil {
		return err
	}
	c.retries.Delete(actor.UID)
	crash.At(crash.SuspendedStored)
	c.Store.Record(actor, corev1.EventTypeNormal, v1alpha1.ReasonSuspended, suspendMessage(actor, pending.Reason))
	return nil
}

// enterSuspended sets the status of a suspended actor, and answers its generation if that asks for a suspend.
func enterSuspended(status *v1alpha1.ActorStatus, actor *v1alpha1.Actor, reason string, execProcesses int32) {
	if suspendWanted(actor) {
		reason = v1alpha1.ReasonRequested
		status.LastSuspend = &v1alpha1.SuspendOutcome{Generation: actor.Generation, ExecProcesses: execProcesses}
		acknowledge(status, actor)
	}
	rememberWorker(status)
	status.Worker, status.WorkerUID = "", ""
	message := suspendMessage(actor, reason)
	enter(status, actor.Generation, v1alpha1.ActorSuspended, condition.Readiness{Reason: v1alpha1.ReasonSuspended, Message: message})
	condition.Set(&status.Conditions, actor.Generation, v1alpha1.ConditionSuspended, true, reason, message)
}

func suspendMessage(actor *v1alpha1.Actor, reason string) string {
	switch {
	case actor.Spec.ManualResume && reason == v1alpha1.ReasonRequested:
		return "the actor is suspended until `sluice resume`"
	case actor.Spec.ManualResume && reason == v1alpha1.ReasonExpired:
		return "the actor has expired, and is suspended until `sluice resume`"
	}
	return suspendMessages[reason]
}

// undoSuspend returns an actor whose sandbox is still there to Running.
func (c *Controller) undoSuspend(ctx context.Context, actor *v1alpha1.Actor, refusal error) error {
	pending, code := *actor.Status.PendingSnapshot, status.Code(refusal)
	// The actor was not idle after all, or has run on past a snapshot that an interrupted call published.
	harmless := code == codes.AlreadyExists || code == codes.FailedPrecondition && pending.Reason == v1alpha1.ReasonIdle
	message := "no snapshot could be taken, and the actor is still running: " + status.Convert(refusal).Message()
	reason, delay := v1alpha1.ReasonSuspendFailed, idleRetry
	if cause := condition.OfError("", refusal).Reason; cause == v1alpha1.ReasonSnapshotStoreUnavailable {
		reason, delay = cause, c.retriesOf(actor).fault.postpone(faultBackoff)
	}
	_, err := c.move(ctx, actor, SuspendUndone, func(status *v1alpha1.ActorStatus) {
		status.PendingSnapshot = nil
		c.enterRunning(status, actor)
		if harmless {
			return
		}
		condition.Set(&status.Conditions, actor.Generation, v1alpha1.ConditionSuspended, false, reason, message)
		if suspendWanted(actor) {
			status.LastSuspend = &v1alpha1.SuspendOutcome{Generation: actor.Generation, Error: message}
			acknowledge(status, actor)
		}
	})
	if err != nil {
		return err
	}
	if !harmless {
		c.retriesOf(actor).postponeIdle(delay)
		c.queue.AddAfter(store.KeyOf(actor), delay)
		c.Store.Record(actor, corev1.EventTypeWarning, reason, message)
	}
	return nil
}

// SuspendAll suspends every running actor without touching its spec, so that the next operator resumes it. Run must
// have returned. It starts no suspend after ctx has ended.
func (c *Controller) SuspendAll(ctx context.Context) error {
	actors := c.Store.List(v1alpha1.KindActor, "")
	errs := make([]error, len(actors))
	var running sync.WaitGroup
	for i, obj := range actors {
		if actor := obj.(*v1alpha1.Actor); c.Delivery.Has(workerid.Actor(actor)) {
			running.Go(func() {
				if err := c.suspendForShutdown(ctx, actor); err != nil {
					errs[i] = fmt.Errorf("suspend %s in namespace %s: %w", store.KeyOf(actor), actor.Namespace, err)
				}
			})
		}
	}
	running.Wait()
	return errors.Join(errs...)
}

func (c *Controller) suspendForShutdown(ctx context.Context, actor *v1alpha1.Actor) error {
	if err := c.bulk.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.bulk.Release(1)
	if actor.DeletionTimestamp != nil {
		return c.remove(ctx, actor)
	}
	// The stored phase may not have caught up with a sandbox that holds work.
	_, err := c.adopt(ctx, actor)
	if err == nil {
		actor, err = store.Latest(c.Store, actor)
	}
	if err != nil {
		return err
	}
	switch actor.Status.Phase {
	case v1alpha1.ActorRunning:
		err = c.suspend(ctx, actor, v1alpha1.ReasonShutdown)
	case v1alpha1.ActorSuspending:
		err = c.checkpoint(ctx, actor)
	default:
		return c.Workers.Terminate(ctx, workerid.Actor(actor))
	}
	if after, _ := store.Latest(c.Store, actor); err == nil && after.Status.Phase == v1alpha1.ActorRunning {
		return errors.New(cmp.Or(condition.Get(after.Status.Conditions, v1alpha1.ConditionSuspended).Message, "it is still running"))
	}
	return err
}
