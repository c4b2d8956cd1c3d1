package pools

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/link"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	// callTimeout bounds a call that nobody is waiting for, and retryDelay is the wait before it is made again.
	callTimeout = time.Minute
	retryDelay  = time.Second
	// checkpointTimeout takes the place of callTimeout for a snapshot.
	checkpointTimeout = 30 * time.Minute
)

// worker is one pod of a pool. The Client and the names in its link.Worker never change.
type worker struct {
	link.Worker
	stop context.CancelFunc
	// tried is closed once the first attempt to reach it has ended, either way.
	tried     <-chan struct{}
	markTried context.CancelFunc

	// reachable means that what follows is current, and session counts the times that it became so.
	reachable bool
	session   int
	info      *workerv1.WorkerInfo
	statuses  map[string]*workerv1.ActorStatus
	// watched is the highest sequence number that the watch has brought.
	watched uint64
	// snapshots are those that it can restore without a download. inventoried means that it has been asked.
	snapshots   sets.Set[string]
	inventoried bool
}

func (w *worker) draining() bool { return w.Stopping || w.info.GetDraining() }

// SetWorkers replaces the workers. Leaving one out confirms that its pod is gone, and its actors with it.
func (s *Set) SetWorkers(workers []link.Worker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return
	}
	old := s.workers
	s.workers = make(map[types.UID]*worker, len(workers))
	for _, given := range workers {
		w := old[given.UID]
		delete(old, given.UID)
		if w == nil {
			w = s.watch(given)
			s.wake()
		}
		w.Outdated = given.Outdated
		if s.workers[given.UID] = w; given.Stopping && !w.Stopping {
			w.Stopping = true
			s.recheck(w)
		}
	}
	for _, w := range old {
		w.stop()
		w.markTried()
		w.reachable = false
		for id := range s.residents[w.UID] {
			s.show(gone(id))
		}
		s.recheck(w)
	}
}

// recheck has the reconcilers look again at a worker's residents, and at those that wait for room. It needs the lock.
func (s *Set) recheck(w *worker) {
	for id := range s.residents[w.UID] {
		s.hooks.Recheck(id)
	}
	s.wake()
}

func (s *Set) watch(given link.Worker) *worker {
	ctx, stop := context.WithCancel(s.life)
	tried, markTried := context.WithCancel(ctx)
	w := &worker{Worker: given, stop: stop, tried: tried.Done(), markTried: markTried, snapshots: sets.New[string]()}
	current := func(do func()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil {
			do()
		}
	}
	s.background.Go(func() {
		link.Follow(ctx, w.Client, link.Handlers{
			Listed: func(listing link.Listing) { current(func() { s.listed(w, listing) }) },
			Event:  func(event *workerv1.WatchEvent) { current(func() { s.changed(w, event) }) },
			Lost: func(err error) {
				current(func() {
					if len(s.residents[w.UID]) > 0 {
						s.log.Warn("cannot reach a worker, whose actors stay where they are", "worker", w.Name, "error", err)
					}
					w.reachable = false
					w.markTried()
					s.wake()
				})
			},
		})
	})
	return w
}

// listed, changed, take, judge and persist need the lock.
func (s *Set) listed(w *worker, listing link.Listing) {
	s.log.Info("reached a worker", "worker", w.Name, "sandboxes", len(listing.Statuses))
	w.reachable, w.info, w.watched, w.inventoried = true, listing.Info, 0, false
	w.statuses = map[string]*workerv1.ActorStatus{}
	w.session++
	for _, status := range listing.Statuses {
		w.watched = max(w.watched, status.GetSequence())
		s.take(w, status)
	}
	for id := range s.residents[w.UID] {
		if !s.atHome(w, w.statuses[id]) {
			s.show(gone(id))
		}
	}
	w.markTried()
	s.recheck(w)
	s.persist(w, "list a worker's snapshots", func(ctx context.Context) error {
		_, err := s.inventory(ctx, w)
		return err
	})
	s.hooks.Joined()
}

func (s *Set) changed(w *worker, event *workerv1.WatchEvent) {
	if info := event.GetInfo(); info != nil {
		w.info = info
		s.recheck(w)
		s.hooks.Orphaned()
	}
	if status := event.GetStatus(); status != nil {
		w.watched = max(w.watched, status.GetSequence())
		s.take(w, status)
	}
}

// take records a status from a worker, unless it has a later one.
func (s *Set) take(w *worker, status *workerv1.ActorStatus) {
	id, phase := status.GetId(), status.GetPhase()
	if status.GetSequence() <= w.statuses[id].GetSequence() {
		return
	}
	if phase == workerv1.ActorStatus_GONE {
		delete(w.statuses, id)
		if s.homes[id].WorkerUID == w.UID {
			s.show(status)
		}
		s.wake()
		return
	}
	w.statuses[id] = status
	if workerid.IsBuild(id) {
		s.buildEpoch = max(s.buildEpoch, int64(status.GetEpoch()))
	}
	s.judge(w, status)
}

func (s *Set) actorOf(id string) (actor *v1alpha1.Actor) {
	for _, owner := range workerid.Owners(s.store, id) {
		actor, _ = owner.(*v1alpha1.Actor)
	}
	return actor
}

// found reports whether an actor runs at a home that the store does not have yet. Whoever would end it or place it anew
// has decided so without knowing that. It needs the lock.
func (s *Set) found(id string) bool {
	home, actor := s.homes[id], s.actorOf(id)
	w := s.workers[home.WorkerUID]
	return w != nil && actor != nil && home.Epoch > actor.Status.Epoch &&
		s.atHome(w, w.statuses[id]) && w.statuses[id].GetPhase() == workerv1.ActorStatus_RUNNING
}

// judge decides what a copy is: the one at home, an orphan, one that the store has forgotten, a second one, or a stale one.
func (s *Set) judge(w *worker, status *workerv1.ActorStatus) {
	id, phase, epoch := status.GetId(), status.GetPhase(), int64(status.GetEpoch())
	actor := s.actorOf(id)
	switch {
	case s.atHome(w, status):
		s.show(status)
	case workerid.IsActor(id) && actor == nil:
		s.hooks.Orphaned()
	case actor != nil && phase == workerv1.ActorStatus_RUNNING && epoch > max(actor.Status.Epoch, s.homes[id].Epoch):
		former := s.workers[s.homes[id].WorkerUID]
		s.evict(id)
		s.settle(id, Home{Worker: w.Name, WorkerUID: w.UID, Epoch: epoch})
		s.show(status)
		s.hooks.Recheck(id)
		if former != nil && former != w && former.statuses[id] != nil {
			s.judge(former, former.statuses[id])
		}
	case actor != nil && phase == workerv1.ActorStatus_RUNNING && epoch == s.homes[id].Epoch:
		s.log.Warn("suspending a second copy, which is kept as an orphan", "worker", w.Name, "sandbox", id, "epoch", epoch)
		s.persist(w, "suspend a second copy", func(context.Context) error { return s.setAside(w, status) })
	case actor != nil || workerid.IsBuild(id):
		if phase != workerv1.ActorStatus_FAILED {
			s.log.Warn("ending a stale copy", "worker", w.Name, "sandbox", id, "epoch", status.GetEpoch())
		}
		// The epoch spares a copy that is placed on this worker before the call arrives.
		s.persist(w, "end a stale copy", func(ctx context.Context) error {
			_, err := w.Client.Terminate(ctx, &workerv1.TerminateRequest{Id: id, BelowEpoch: status.GetEpoch() + 1})
			return err
		})
	}
}

// setAside turns a copy into a snapshot that no object names. A restored store gave out its epoch a second time before
// its worker was heard from, so both copies may hold work.
func (s *Set) setAside(w *worker, seen *workerv1.ActorStatus) error {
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
		Id: id, Snapshot: workerid.NewSnapshot(), Mode: workerv1.CheckpointRequest_SUSPEND, Owner: described.GetOwner(),
	})
	return err
}

// persist makes a call in the background until it succeeds, or the worker's watch breaks. The next listing asks anew.
func (s *Set) persist(w *worker, action string, call func(context.Context) error) {
	session := w.session
	s.background.Go(func() {
		for delay := retryDelay; ; delay = min(2*delay, callTimeout) {
			ctx, cancel := context.WithTimeout(s.life, callTimeout)
			err := call(ctx)
			cancel()
			s.mu.Lock()
			again := err != nil && w.reachable && w.session == session && s.life.Err() == nil
			s.mu.Unlock()
			if !again {
				return
			}
			s.log.Warn("will retry", "action", action, "worker", w.Name, "error", err)
			select {
			case <-time.After(delay):
			case <-s.life.Done():
			}
		}
	})
}
