// Package actor owns an actor's life: binding it to a revision, and starting, suspending, forking, restarting and
// removing it. It also owns checkpoints, each of which is taken as a step of its actor.
//
// Each phase that calls the worker is stored before the call, or for a wake beside it, so after any interruption the
// same step runs again. Moves lists the legal changes of phase.
//
// The spec is the user's, and the controller never writes it. Each generation is answered once, so an actor that is
// suspended for being idle, or woken by a caller, stays so whatever spec.state says. A generation that leaves the spec's
// fingerprint as it was asks for nothing here.
//
// A sandbox that is found running is the actor's state whatever phase is stored, and the actor goes to Running. While
// its worker keeps one that it could not adopt, the actor takes no step.
package actor

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/retain"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

// Config is what a Controller works with.
type Config struct {
	Store     store.Store
	Workers   *workers.Set
	Delivery  *delivery.Delivery
	Collector *retain.Collector
	Log       *slog.Logger
	// Drain gives the requests that an actor is serving a moment to finish.
	Drain func(ctx context.Context, actor types.UID)
	// PersistGrants stores the actor's own grants as they should be now.
	PersistGrants func(context.Context, *v1alpha1.Actor) error
	// StoreRestored means that the actors which are stored now may have come from a backup.
	StoreRestored bool
}

// Controller reconciles actors.
type Controller struct {
	Config
	queue, checkpoints, expiries *queue.Queue
	// bulk bounds the suspends of a shutdown and the resumes after one, which all fall due at once.
	bulk *semaphore.Weighted
	// retries holds a *retryState by the actor's UID. A restart forgets them, which costs each actor one more try.
	retries sync.Map
	// recoveries lets one actor at a time claim an orphan. searches shares a search for orphans between actors.
	recoveries sync.Mutex
	searches   singleflight.Group
	// wakeCalls holds a *wakeCall by key.
	wakeCalls sync.Map
	// rescues holds a *rescueCount by the actor's UID.
	rescues sync.Map
	// made is when the controller was, and restored holds the ObservedLifetime with which an actor came back from a backup, by its UID.
	made     time.Time
	restored sync.Map
	clock    clockWatch
}

// NewController returns a controller that needs Observe called for each change of the store.
func NewController(config Config) *Controller {
	c := &Controller{Config: config, made: time.Now(), bulk: semaphore.NewWeighted(int64(4 * runtime.NumCPU()))}
	c.queue = queue.New("actor", config.Log, c.reconcile)
	c.checkpoints = queue.New("checkpoint", config.Log, c.reconcileCheckpoint)
	c.expiries = queue.New("expiry", config.Log, c.reconcileExpiry)
	if config.StoreRestored {
		for _, actor := range config.Store.List(v1alpha1.KindActor, "") {
			c.noteRestored(actor.(*v1alpha1.Actor))
		}
	}
	return c
}

// Run works until ctx ends. Starts in progress are undone, and suspends in progress are finished.
func (c *Controller) Run(ctx context.Context) { queue.RunAll(ctx, c.queue, c.checkpoints, c.expiries) }

// Changed says that the workers have news of an object, which may be of any kind.
func (c *Controller) Changed(owner store.Key) {
	if owner.Kind == v1alpha1.KindActor {
		c.queue.Add(owner)
	}
}

// Observe queues the work that a change causes.
func (c *Controller) Observe(change store.Change) {
	key := store.KeyOf(change.Object())
	switch obj := change.Object().(type) {
	case v1alpha1.Source:
		c.queueAwaiting(key)
		c.queueFailed(change)
	case *v1alpha1.Checkpoint:
		c.observeCheckpoint(change, obj)
	case *v1alpha1.Revision:
		c.queueAwaiting(store.Beside(obj, obj.Spec.SourceRef.Kind, obj.Spec.SourceRef.Name))
		c.queueAwaitingGolden(change)
	case *v1alpha1.Actor:
		c.observeLifetime(change, obj)
		if old, _ := change.Old.(*v1alpha1.Actor); !change.SpecChanged() && !needsStep(old, obj) {
			return
		}
		if interrupts(change, obj) {
			c.queue.Interrupt(key)
		} else {
			c.queue.Add(key)
		}
		c.queueAwaiting(key)
	}
}

// interrupts reports whether a change makes an actor's step pointless. A start that hangs must not hold up the request that would
// cure it. A wake begins before its phase is stored, so the request may be the first of the two to arrive.
func interrupts(change store.Change, now *v1alpha1.Actor) bool {
	overtaken := now.Status.Phase == v1alpha1.ActorStarting && now.NewRequest() != nil
	if change.SpecChanged() {
		return overtaken || now.DeletionTimestamp != nil
	}
	return overtaken && change.Old.(*v1alpha1.Actor).Status.Phase != v1alpha1.ActorStarting
}

// needsStep reports whether a change that left the spec alone gives the controller something to do.
func needsStep(old, now *v1alpha1.Actor) bool {
	// An epoch goes back only with the store.
	return old.Status.Phase != now.Status.Phase || old.Status.Epoch > now.Status.Epoch ||
		old.Status.LastRequest.UnderWay() != now.Status.LastRequest.UnderWay() ||
		now.Annotations[v1alpha1.WakeAnnotation] != old.Annotations[v1alpha1.WakeAnnotation]
}

func (c *Controller) queueAwaiting(key store.Key) {
	for _, actor := range c.Store.Select(store.ActorsAwaiting(key)) {
		c.queue.Add(store.KeyOf(actor))
	}
}

// reconcile takes one step. A step that changes the phase queues the next.
func (c *Controller) reconcile(ctx context.Context, key store.Key) (err error) {
	callers := c.takeWakeCall(key)
	defer func() { callers.reply(false, err) }()
	actor := store.Get[*v1alpha1.Actor](c.Store, key)
	if actor == nil {
		return c.takeCheckpoints(ctx, key)
	}
	if !slices.Contains(actor.Finalizers, v1alpha1.Finalizer) || actor.Annotations[v1alpha1.WakeAnnotation] != "" {
		if actor, err = store.Mutate(ctx, c.Store, actor, updateMetadata); err != nil {
			return err
		}
	}
	if actor.DeletionTimestamp != nil {
		return c.remove(ctx, actor)
	}
	if actor, err = c.carryOver(ctx, actor); err != nil {
		return err
	}
	if last := c.Workers.Status(workerid.Actor(actor)); last.GetReason() == v1alpha1.ReasonNotAdopted {
		if request := actor.NewRequest(); request != nil {
			// It is refused now, so that it is not carried out at some later time.
			return c.takeRequest(ctx, actor, request)
		}
		if err := c.showKept(ctx, actor, last); err != nil {
			return err
		}
		return c.takeCheckpoints(ctx, key)
	}
	if found, err := c.adopt(ctx, actor); found || err != nil {
		return err
	}
	if recovering(actor) {
		return c.recover(ctx, actor)
	}
	if c.Store.Count(store.CheckpointsAwaiting(key)) == 0 {
		return c.step(ctx, actor, callers)
	}
	// A checkpoint that cannot be taken may need the actor's own step first, as when its sandbox has just ended.
	untaken := c.takeCheckpoints(ctx, key)
	if actor, err = store.Latest(c.Store, actor); err == nil && actor.DeletionTimestamp == nil {
		err = c.step(ctx, actor, callers)
	}
	return errors.Join(untaken, err)
}

// step does what an actor's request or its phase calls for. A suspend that is under way ends first.
func (c *Controller) step(ctx context.Context, actor *v1alpha1.Actor, callers *wakeCall) error {
	switch request := actor.NewRequest(); {
	case actor.Status.Phase == v1alpha1.ActorSuspending:
		return c.checkpoint(ctx, actor)
	case actor.Status.LastRequest.In(v1alpha1.RequestStopping):
		return c.stopForRequest(ctx, actor)
	case request != nil:
		return c.takeRequest(ctx, actor, request)
	}
	switch actor.Status.Phase {
	case v1alpha1.ActorStarting:
		return c.start(ctx, actor, callers)
	case v1alpha1.ActorRunning:
		return c.reconcileRunning(ctx, actor)
	case v1alpha1.ActorSuspended, v1alpha1.ActorFailed:
		return c.reconcileStopped(ctx, actor, callers)
	}
	switch store.OriginOf(actor).Kind {
	case v1alpha1.KindActor:
		return c.fork(ctx, actor)
	case v1alpha1.KindCheckpoint:
		return c.bindToCheckpoint(ctx, actor)
	}
	return c.bind(ctx, actor)
}

// remove frees all that an actor has on the worker, then lets it go.
func (c *Controller) remove(ctx context.Context, actor *v1alpha1.Actor) error {
	crash.At(crash.DeleteStored)
	if err := c.Workers.Purge(ctx, workerid.Actor(actor), actor); err != nil {
		return err
	}
	if err := c.deleteAutomatic(ctx, actor); err != nil {
		return err
	}
	var err error
	if held := &actor.Status; held.Snapshot != "" || held.PendingSnapshot != nil || held.LastRequest != nil {
		actor, err = c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
			status.Snapshot, status.PendingSnapshot, status.LastRequest = "", nil, nil
		})
	}
	if err != nil {
		return err
	}
	c.retries.Delete(actor.UID)
	c.rescues.Delete(actor.UID)
	crash.At(crash.DeleteFreed)
	c.Collector.Release(ctx, actor)
	_, err = store.Mutate(ctx, c.Store, actor, store.Unhold)
	return err
}

func pendingName(status *v1alpha1.ActorStatus) string {
	if status.PendingSnapshot == nil {
		return ""
	}
	return status.PendingSnapshot.Name
}

// enter sets the phase and the conditions that go with it, as the answer to a generation.
func enter(status *v1alpha1.ActorStatus, generation int64, phase v1alpha1.ActorPhase, readiness condition.Readiness) {
	status.Phase = phase
	readiness.Write(&status.Conditions, generation)
	if phase == v1alpha1.ActorStarting || phase == v1alpha1.ActorSuspended {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionLimitReached)
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionBackupFailed)
	}
	if phase == v1alpha1.ActorStarting {
		status.ExitCode = nil
		condition.Set(&status.Conditions, generation, v1alpha1.ConditionSuspended, false, v1alpha1.ReasonActive, "")
	}
}

// acknowledge marks an actor's generation as carried out. Its grants answer for themselves.
func acknowledge(status *v1alpha1.ActorStatus, actor *v1alpha1.Actor) {
	status.ObservedGeneration, status.ObservedSpec = actor.Generation, actor.Spec.Fingerprint()
	for i, shown := range status.Conditions {
		if shown.Type != v1alpha1.ConditionGrantsApplied {
			status.Conditions[i].ObservedGeneration = actor.Generation
		}
	}
}

// carryOver gives a generation with the same fingerprint the answer of the one before.
func (c *Controller) carryOver(ctx context.Context, actor *v1alpha1.Actor) (*v1alpha1.Actor, error) {
	if status := &actor.Status; !actor.Answered() || status.ObservedGeneration >= actor.Generation && status.ObservedSpec != "" {
		return actor, nil
	}
	return c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		if last := status.LastSuspend; last != nil && last.Generation == status.ObservedGeneration {
			last.Generation = actor.Generation
		}
		acknowledge(status, actor)
	})
}
