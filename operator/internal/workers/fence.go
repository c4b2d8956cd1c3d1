package workers

import (
	"context"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	// callTimeout bounds a call that ends a sandbox, or that nobody is waiting for.
	callTimeout       = time.Minute
	checkpointTimeout = 30 * time.Minute
)

var callBackoff = backoff.Policy{First: time.Second, Max: time.Minute}

// fence deals with a copy of a sandbox, unless it is nil or the current one. It needs the lock.
func (s *Set) fence(w *worker, status *workerv1.ActorStatus) {
	if status == nil || s.current(w, status) {
		return
	}
	id, epoch, running := status.GetId(), int64(status.GetEpoch()), status.GetPhase() == workerv1.ActorStatus_RUNNING
	switch actor := s.actorOf(id); {
	case workerid.IsActor(id) && actor == nil:
		s.Hooks.Orphaned()
	case actor != nil && running && epoch > max(actor.Status.Epoch, s.placements[id].Epoch):
		// The store has gone back in time, so this copy is the actor.
		former := s.workerOf(id)
		s.unassign(id)
		s.assign(id, Placement{Worker: w.Name, WorkerUID: w.UID, Epoch: epoch})
		s.Hooks.Recheck(id)
		if former != nil {
			s.fence(former, former.statuses[id])
		}
	case actor != nil && running && epoch == s.placements[id].Epoch:
		s.log.Warn("suspending a second copy, which is kept as an orphan", "worker", w.Name, "sandbox", id, "epoch", epoch)
		s.keepTrying(w, "suspend a second copy", func(context.Context) error { return s.suspendCopy(w, status) })
	case actor != nil || workerid.IsBuild(id):
		if status.GetPhase() != workerv1.ActorStatus_FAILED {
			s.log.Warn("ending a stale copy", "worker", w.Name, "sandbox", id, "epoch", epoch)
		}
		// The epoch spares a copy that is placed on this worker before the call arrives.
		s.keepTrying(w, "end a stale copy", func(ctx context.Context) error {
			_, err := w.Client.Terminate(ctx, &workerv1.TerminateRequest{Id: id, BelowEpoch: status.GetEpoch() + 1})
			return err
		})
	}
}

func (s *Set) actorOf(id string) (actor *v1alpha1.Actor) {
	for _, owner := range workerid.Owners(s.store, id) {
		actor, _ = owner.(*v1alpha1.Actor)
	}
	return actor
}

// justFound reports whether an actor runs at a placement that the store does not have yet. Whoever would end it or
// place it anew has decided so without knowing that. It needs the lock.
func (s *Set) justFound(id string) bool {
	w, actor := s.workerOf(id), s.actorOf(id)
	return w != nil && actor != nil && s.placements[id].Epoch > actor.Status.Epoch &&
		s.current(w, w.statuses[id]) && w.statuses[id].GetPhase() == workerv1.ActorStatus_RUNNING
}

// suspendCopy turns a copy into a snapshot that no object names. A restored store gave out its epoch a second time before
// its worker was heard from, so both copies may hold work.
func (s *Set) suspendCopy(w *worker, seen *workerv1.ActorStatus) error {
	ctx, cancel := context.WithTimeout(s.life, checkpointTimeout)
	defer cancel()
	id := seen.GetId()
	s.mu.Lock()
	latest := w.statuses[id]
	s.mu.Unlock()
	if latest.GetEpoch() != seen.GetEpoch() || latest.GetPhase() != workerv1.ActorStatus_RUNNING {
		return nil
	}
	// No change of policy reaches it, and the snapshot store may be down.
	_, err := w.Client.ApplyPolicy(ctx, &workerv1.ApplyPolicyRequest{Id: id, Policy: &workerv1.Policy{Version: latest.GetPolicyVersion()}})
	if err != nil {
		return err
	}
	described, err := w.Client.Inspect(ctx, &workerv1.InspectRequest{Subject: &workerv1.InspectRequest_Id{Id: id}})
	if err != nil {
		return err
	}
	_, err = w.Client.Checkpoint(ctx, &workerv1.CheckpointRequest{
		Id: id, Snapshot: w.newSnapshot(), Mode: workerv1.CheckpointRequest_SUSPEND, Owner: described.GetOwner(),
	})
	return err
}

// keepTrying makes a call in the background until it succeeds, or the worker's watch breaks. The next listing asks
// anew. It needs the lock.
func (s *Set) keepTrying(w *worker, action string, call func(context.Context) error) {
	session := w.session
	s.background.Go(func() {
		_ = callBackoff.Retry(s.life, func() error { // Each failure that matters has been logged.
			ctx, cancel := context.WithTimeout(s.life, callTimeout)
			defer cancel()
			err := call(ctx)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil || !w.reachable || w.session != session || s.life.Err() != nil {
				return nil
			}
			s.log.Warn("will retry", "action", action, "worker", w.Name, "error", err)
			return err
		})
	})
}
