package actor

import (
	"context"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// readinessOf returns the readiness of an actor whose sandbox runs.
func readinessOf(running *workerv1.ActorStatus) condition.Readiness {
	if running.GetUnready() {
		return condition.OfStatus(running)
	}
	return condition.Readiness{Reason: v1alpha1.ReasonReady, Message: "the actor is running"}
}

// enterRunning sets the status of an actor whose sandbox has gone on running.
func (c *Controller) enterRunning(status *v1alpha1.ActorStatus, actor *v1alpha1.Actor) {
	enter(status, actor.Generation, v1alpha1.ActorRunning, readinessOf(c.Workers.Status(workerid.Actor(actor))))
}

// showReadiness makes a running actor's Ready condition agree with the worker's status.
func (c *Controller) showReadiness(ctx context.Context, actor *v1alpha1.Actor) error {
	last := c.Workers.Status(workerid.Actor(actor))
	readiness := readinessOf(last)
	if last.GetPhase() != workerv1.ActorStatus_RUNNING || readiness == condition.Of(actor.Status.Conditions) {
		return nil
	}
	if !last.GetUnready() {
		c.retries.Delete(actor.UID)
	}
	return c.progress(ctx, actor, readiness)
}
