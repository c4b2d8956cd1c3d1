package actor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/store"
)

const (
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute
)

// setbacks remembers the actors whose last step met a fault that passes without help. A restart forgets them, which
// costs each one more try.
type setbacks struct {
	mu     sync.Mutex
	actors map[types.UID]setback
}

type setback struct {
	// delay is the last wait, and due its end until the try that follows has begun.
	delay time.Duration
	due   time.Time
	// rebuiltFor is the generation that has waited for a new golden snapshot.
	rebuiltFor int64
}

func (s *setbacks) change(actor *v1alpha1.Actor, edit func(*setback)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.actors == nil {
		s.actors = map[types.UID]setback{}
	}
	known := s.actors[actor.UID]
	edit(&known)
	s.actors[actor.UID] = known
}

func (s *setbacks) forget(actor *v1alpha1.Actor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.actors, actor.UID)
}

func (s *setback) postpone() {
	s.delay = min(max(2*s.delay, firstRetry), lastRetry)
	s.due = time.Now().Add(s.delay)
}

// retryDue reports whether the wait after a setback is over, and otherwise queues the actor for then.
func (c *Controller) retryDue(actor *v1alpha1.Actor) (due bool) {
	c.setbacks.change(actor, func(s *setback) {
		if s.due.IsZero() {
			s.postpone()
		}
		if due = time.Until(s.due) <= 0; due {
			s.due = time.Time{}
		} else {
			c.queue.AddAfter(store.KeyOf(actor), time.Until(s.due))
		}
	})
	return due
}

// lackedResolver reports whether an actor that should run failed to start because a name did not resolve.
func lackedResolver(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorFailed && actor.Spec.State != v1alpha1.StateSuspended && actor.Status.Revision != "" &&
		condition.Of(actor.Status.Conditions).FetchReason == v1alpha1.ReasonDNSFailure
}

// lackedStore reports whether an actor that should be suspended runs on because the snapshot store was unavailable.
func lackedStore(actor *v1alpha1.Actor) bool {
	return actor.Spec.State == v1alpha1.StateSuspended &&
		condition.Get(actor.Status.Conditions, v1alpha1.ConditionSuspended).Reason == v1alpha1.ReasonSnapshotStoreUnavailable
}

// replaceGolden has a golden snapshot rebuilt that an actor could not restore. One request for an actor causes one
// rebuild at most, so a snapshot that is no better ends in a failure and not in a loop.
func (c *Controller) replaceGolden(ctx context.Context, actor *v1alpha1.Actor, bound *v1alpha1.Revision, failure condition.Readiness) error {
	var again bool
	c.setbacks.change(actor, func(s *setback) { again = s.rebuiltFor == actor.Generation })
	if again {
		return c.fail(ctx, actor, blameSnapshot(actor, bound, failure), nil)
	}
	// The build may need the actor's place on its worker.
	if _, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { status.Worker, status.WorkerUID = "", "" }); err != nil {
		return err
	}
	if err := revision.Rebuild(ctx, c.Store, bound, failure.Message); err != nil {
		return err
	}
	c.setbacks.change(actor, func(s *setback) { s.rebuiltFor = actor.Generation })
	c.queue.Add(store.KeyOf(actor))
	return nil
}

// awaitGolden shows how the rebuild that an actor needs is going. Each change of the revision queues the actor again.
func (c *Controller) awaitGolden(ctx context.Context, actor *v1alpha1.Actor, bound *v1alpha1.Revision) error {
	build := condition.Of(bound.Status.Conditions)
	if bound.Status.Phase != v1alpha1.RevisionFailed && build.Reason != v1alpha1.ReasonNoCapacity {
		return c.progress(ctx, actor, condition.Preparing("waiting for the golden snapshot of revision "+bound.Name+" to be rebuilt"))
	}
	return c.progress(ctx, actor, condition.Readiness{Reason: v1alpha1.ReasonRestoreFailed, Message: fmt.Sprintf(
		"the golden snapshot of revision %s could not be restored, and the actor starts once it has been rebuilt, which has failed so far: %s: %s",
		bound.Name, build.Reason, build.Message)})
}

// queueAwaitingGolden queues the actors that a change of a rebuild bears on.
func (c *Controller) queueAwaitingGolden(change store.Change) {
	old, _ := change.Old.(*v1alpha1.Revision)
	if old == nil || !revision.Rebuilding(old) {
		return
	}
	for _, actor := range store.Select[*v1alpha1.Actor](c.Store, store.ActorsOn(store.KeyOf(old))) {
		if revision.AwaitsGolden(actor) {
			c.queue.Add(store.KeyOf(actor))
		}
	}
}
