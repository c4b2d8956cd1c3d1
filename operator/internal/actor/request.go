package actor

import (
	"context"
	"fmt"
	"sync"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/store"
)

// Requester asks for an actor's state through its spec, and waits for the outcome in its status. It needs only the
// store, so it need not run beside the Controller.
type Requester struct {
	Store store.Store
	Hub   *await.Hub
	// Expect, unless nil, tells the Controller that ask is storing a wake of seen, so that it can begin meanwhile.
	Expect func(seen *v1alpha1.Actor, ask func() error) (forget func())
}

// Wake returns an actor once it is running, resuming it if it is suspended. A suspend in progress is left to finish
// first. However many callers there are, there is one wake. The actor may not be ready.
func (r Requester) Wake(ctx context.Context, key store.Key) (*v1alpha1.Actor, error) {
	return r.wakeUntil(ctx, key, running)
}

// WakeToServe is Wake that also waits until the actor is ready.
func (r Requester) WakeToServe(ctx context.Context, key store.Key) (*v1alpha1.Actor, error) {
	return r.wakeUntil(ctx, key, Serving)
}

func (r Requester) wakeUntil(ctx context.Context, key store.Key, reached func(*v1alpha1.Actor) bool) (*v1alpha1.Actor, error) {
	if actor := store.Get[*v1alpha1.Actor](r.Store, key); actor != nil && reached(actor) {
		return actor, nil
	}
	var actor *v1alpha1.Actor
	err := r.Hub.Until(ctx, func() (done bool, err error) {
		if actor, err = r.get(key); err != nil || reached(actor) {
			return true, err
		}
		if actor.Status.Phase == v1alpha1.ActorSuspended && settled(actor) && !interruptedByShutdown(actor) {
			return false, r.askToWake(ctx, actor)
		}
		return false, Failure(actor)
	}, key)
	return actor, err
}

func (r Requester) askToWake(ctx context.Context, seen *v1alpha1.Actor) error {
	ask := sync.OnceValue(func() error {
		_, err := r.ask(ctx, seen, v1alpha1.StateRunning)
		return err
	})
	if r.Expect != nil {
		// A caller that leaves must not undo a restore that has begun.
		ctx = context.WithoutCancel(ctx)
		defer r.Expect(seen, ask)()
	}
	return ask()
}

// Resume is Wake that also returns a failed actor to its last snapshot.
func (r Requester) Resume(ctx context.Context, key store.Key) error {
	actor, err := r.get(key)
	if err != nil {
		return err
	}
	// A running actor asks to be suspended only if that failed.
	if settled(actor) && (actor.Status.Phase == v1alpha1.ActorFailed || actor.Spec.State == v1alpha1.StateSuspended) {
		if _, err := r.ask(ctx, actor, v1alpha1.StateRunning); err != nil {
			return err
		}
	}
	_, err = r.Wake(ctx, key)
	return err
}

// Suspend returns once an actor has been suspended, even if it has been woken again since.
func (r Requester) Suspend(ctx context.Context, key store.Key) (v1alpha1.SuspendOutcome, error) {
	var outcome v1alpha1.SuspendOutcome
	var actor *v1alpha1.Actor
	// asked is the generation that asks for this suspend.
	var asked int64
	err := r.Hub.Until(ctx, func() (done bool, err error) {
		if actor, err = r.get(key); err != nil {
			return false, err
		}
		suspended := actor.Spec.State == v1alpha1.StateSuspended
		switch last := actor.Status.LastSuspend; {
		case asked > 0 && last != nil && last.Generation >= asked:
			outcome = *last
			return true, nil
		case asked > 0 && !suspended && settled(actor):
			return false, fmt.Errorf("%s was resumed before it could be suspended", key)
		case asked > 0 || Failure(actor) != nil:
			return false, Failure(actor)
		case suspended && settled(actor) && actor.Status.Phase == v1alpha1.ActorSuspended:
			return true, nil
		case suspended && !settled(actor):
			asked = actor.Generation
		case settled(actor):
			asked, err = r.ask(ctx, actor, v1alpha1.StateSuspended)
		}
		// A start that is under way is left to finish, since its caller is waiting too.
		return false, err
	}, key)
	if err != nil || outcome.Error == "" {
		return outcome, err
	}
	if actor.Status.Phase == v1alpha1.ActorRunning && actor.Generation == outcome.Generation {
		// The spec should not go on asking for what was refused. The actor runs on whether or not this is stored.
		_, _ = r.ask(ctx, actor, v1alpha1.StateRunning)
	}
	return outcome, failure.NotReady(v1alpha1.ReasonSuspendFailed, fmt.Sprintf("%s: %s", key, outcome.Error))
}

// ask stores a new generation that asks for a state and returns it, or returns 0 if the spec has changed since seen.
func (r Requester) ask(ctx context.Context, seen *v1alpha1.Actor, state v1alpha1.ActorState) (generation int64, err error) {
	_, err = store.Mutate(ctx, r.Store, seen, func(actor *v1alpha1.Actor) {
		if generation = 0; actor.Generation != seen.Generation {
			return
		}
		want(&actor.Spec, state)
		generation = actor.Generation + 1
	})
	return generation, err
}

// want changes a spec, even one that asks for this state already.
func want(spec *v1alpha1.ActorSpec, state v1alpha1.ActorState) {
	if spec.State == state {
		spec.Attempt++
	}
	spec.State = state
}

func (r Requester) get(key store.Key) (*v1alpha1.Actor, error) {
	actor := store.Get[*v1alpha1.Actor](r.Store, key)
	if actor == nil || actor.DeletionTimestamp != nil {
		return nil, store.NotFound(key)
	}
	return actor, nil
}

// Serving reports whether an actor is ready and not about to be suspended.
func Serving(actor *v1alpha1.Actor) bool {
	return running(actor) && condition.Of(actor.Status.Conditions).Reason == v1alpha1.ReasonReady
}

// running reports whether an actor has a sandbox and is not about to be suspended.
func running(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorRunning && actor.DeletionTimestamp == nil && !notAdopted(actor) &&
		(actor.Spec.State != v1alpha1.StateSuspended || settled(actor))
}

// Failure returns a *failure.Error if waiting for an actor is pointless, and otherwise nil.
func Failure(actor *v1alpha1.Actor) error {
	readiness := condition.Of(actor.Status.Conditions)
	failed := actor.Status.Phase == v1alpha1.ActorFailed && settled(actor)
	stalled := readiness.Reason == v1alpha1.ReasonWorkerUnavailable || actor.Status.Phase == v1alpha1.ActorStarting &&
		(readiness.Reason == v1alpha1.ReasonSnapshotStoreUnavailable || readiness.Reason == v1alpha1.ReasonRestoreFailed)
	if failed || blocked(actor) || unplaced(actor) || stalled || notAdopted(actor) {
		return failure.NotReady(readiness.Reason, readiness.Message)
	}
	return nil
}

// blocked reports whether an actor is pending on something that is missing or has failed.
func blocked(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorPending && condition.Of(actor.Status.Conditions).Reason != v1alpha1.ReasonPreparing
}
