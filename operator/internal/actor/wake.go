package actor

import (
	"context"
	"fmt"
	"sync"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// wakeCall stands for all the callers in this process that ask for one actor before its next reconcile.
type wakeCall struct {
	once sync.Once
	// done is closed once started and err are set.
	done    chan struct{}
	started bool
	err     error
}

// reply releases the callers. Only the first reply counts, and a nil wakeCall has no callers.
func (w *wakeCall) reply(started bool, err error) {
	if w != nil {
		w.once.Do(func() {
			w.started, w.err = started, err
			close(w.done)
		})
	}
}

// askToWake returns once the actor's sandbox runs, or its next reconcile has ended without one. The request itself is
// not stored, since that write would delay the restore: the phase Starting is what outlasts a crash.
func (c *Controller) askToWake(ctx context.Context, key store.Key, stopped <-chan struct{}) (started bool, err error) {
	shared, _ := c.wakeCalls.LoadOrStore(key, &wakeCall{done: make(chan struct{})})
	call := shared.(*wakeCall)
	c.queue.Add(key)
	select {
	case <-call.done:
		return call.started, call.err
	case <-stopped:
		return false, await.ErrStopped
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// takeWakeCall returns nil if nobody in this process waits for the actor.
func (c *Controller) takeWakeCall(key store.Key) *wakeCall {
	shared, _ := c.wakeCalls.LoadAndDelete(key)
	call, _ := shared.(*wakeCall)
	return call
}

// wakeToken is the value of the annotation that wakes an actor now. It changes with each activation and each change of the
// spec, so an annotation that is left over or was copied cannot undo a later suspend. A caller that still waits sets it again.
func wakeToken(actor *v1alpha1.Actor) string {
	return fmt.Sprintf("%s/%d/%d", actor.UID, actor.Generation, actor.Status.Activations)
}

// wakeAnnotated reports whether a caller in another process waits for a suspended actor.
func wakeAnnotated(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorSuspended && actor.Annotations[v1alpha1.WakeAnnotation] == wakeToken(actor)
}

// updateMetadata adds the finalizer, and removes a request for a wake that has been carried out or is out of date.
func updateMetadata(actor *v1alpha1.Actor) {
	store.Hold(actor)
	if !wakeAnnotated(actor) {
		delete(actor.Annotations, v1alpha1.WakeAnnotation)
	}
}

// wakesEarly reports whether an actor can be restored while its wake is being stored. A placement must be
// stored first. Either way, no caller is let in before all is stored, and a failed write ends the restore.
func (c *Controller) wakesEarly(actor *v1alpha1.Actor, bound *v1alpha1.Revision) bool {
	return !c.Workers.NeedsPlacement() && actor.Status.Phase == v1alpha1.ActorSuspended && bound != nil && !revision.Rebuilding(bound)
}

func (c *Controller) markStarting(ctx context.Context, actor *v1alpha1.Actor) (*v1alpha1.Actor, error) {
	return c.move(ctx, actor, Woken, func(status *v1alpha1.ActorStatus) {
		enter(status, actor.Generation, v1alpha1.ActorStarting, condition.Preparing("restoring"))
	})
}

// wake stores that an actor is starting, and starts it.
func (c *Controller) wake(ctx context.Context, actor *v1alpha1.Actor, callers *wakeCall) error {
	stored := sync.OnceValues(func() (*v1alpha1.Actor, error) {
		defer crash.At(crash.StartStored)
		return c.markStarting(ctx, actor)
	})
	if bound := revision.Of(c.Store, actor); c.wakesEarly(actor, bound) {
		return c.activate(ctx, actor, bound, stored, callers)
	}
	starting, err := stored()
	if err != nil {
		return err
	}
	return c.start(ctx, starting, callers)
}
