package workers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// reopenDelay is short, since a call on a connection that is down fails without touching the network.
const reopenDelay = 100 * time.Millisecond

// Listing is all that a worker reports at one moment.
type Listing struct {
	Info     *workerv1.WorkerInfo
	Statuses map[string]*workerv1.ActorStatus
}

// List asks a worker for the status of every sandbox.
func List(ctx context.Context, client workerv1.WorkerClient) (Listing, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, listing, err := openWatch(ctx, client)
	return listing, err
}

// openWatch reads a new watch up to the point where it has named every sandbox. The watch lasts as long as ctx.
func openWatch(ctx context.Context, client workerv1.WorkerClient) (workerv1.Worker_WatchClient, Listing, error) {
	stream, err := client.Watch(ctx, &workerv1.WatchRequest{})
	listing := Listing{Statuses: map[string]*workerv1.ActorStatus{}}
	for err == nil {
		var event *workerv1.WatchEvent
		switch event, err = stream.Recv(); {
		case event.GetSynced():
			return stream, listing, nil
		case event.GetInfo() != nil:
			listing.Info = event.GetInfo()
		case event.GetStatus().GetPhase() == workerv1.ActorStatus_GONE:
			delete(listing.Statuses, event.GetStatus().GetId())
		case event.GetStatus() != nil:
			listing.Statuses[event.GetStatus().GetId()] = event.GetStatus()
		}
	}
	return nil, Listing{}, err
}

// SetWorkers replaces the workers. Leaving one out confirms that its pod is gone, and its actors with it.
func (s *Set) SetWorkers(workers []Worker) {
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
			w = s.add(given)
		}
		w.Outdated = given.Outdated
		if s.workers[given.UID] = w; given.Stopping && !w.Stopping {
			w.Stopping = true
			s.recheck(w)
		}
	}
	for _, w := range old {
		w.stop()
		w.reachable = false
		if w.Node != "" {
			s.Hooks.Nodes.NodeRemoved(w.Worker)
		}
		s.recheck(w)
	}
}

// AwaitContact returns once every worker that hosts sandboxes has been tried, or ctx has ended. It fails unless all of
// them were reached.
func (s *Set) AwaitContact(ctx context.Context) (err error) {
	s.mu.Lock()
	hosts := slices.Collect(s.hosts())
	s.mu.Unlock()
	for _, w := range hosts {
		w.awaitContact(ctx)
		s.mu.Lock()
		if !w.reachable {
			err = cmp.Or(w.lostBy, ctx.Err(), s.life.Err())
		}
		s.mu.Unlock()
	}
	return err
}

func (w *worker) awaitContact(ctx context.Context) {
	select {
	case <-w.tried:
	case <-ctx.Done():
	}
}

// add needs the lock.
func (s *Set) add(given Worker) *worker {
	ctx, stop := context.WithCancel(s.life)
	tried, markTried := context.WithCancel(ctx)
	w := &worker{Worker: given, stop: stop, tried: tried.Done(), markTried: markTried, snapshots: sets.New[string]()}
	if w.Node != "" {
		s.Hooks.Nodes.NodeUnreachable(given)
	}
	s.background.Go(func() { s.watch(ctx, w) })
	s.retryWaiting()
	return w
}

// watch keeps what is known of a worker current until ctx ends, and opens the watch again whenever it breaks.
func (s *Set) watch(ctx context.Context, w *worker) {
	locked := func(do func()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil {
			do()
		}
	}
	for first := true; ; first = false {
		stream, listing, err := openWatch(ctx, w.Client)
		opened := err == nil
		if opened {
			locked(func() { s.listed(w, listing) })
		}
		for err == nil {
			var event *workerv1.WatchEvent
			if event, err = stream.Recv(); err == nil {
				locked(func() { s.reported(w, event) })
			}
		}
		if opened || first {
			locked(func() { s.lost(w, err) })
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reopenDelay):
		}
	}
}

// listed and all that follows need the lock.
func (s *Set) listed(w *worker, listing Listing) {
	defer w.markTried()
	if w.reachable = true; w.Node != "" {
		s.Hooks.Nodes.NodeListed(w.Worker, listing.Statuses)
		return
	}
	s.log.Info("reached a worker", "worker", w.Name, "sandboxes", len(listing.Statuses))
	before := s.sandboxesOn(w)
	w.info, w.statuses, w.watched, w.inventoried = listing.Info, map[string]*workerv1.ActorStatus{}, 0, false
	w.session++
	for _, status := range listing.Statuses {
		w.watched = max(w.watched, status.GetSequence())
		s.record(w, status)
	}
	// The worker may have restarted, and lost its sandboxes or their Secret values.
	s.recheck(w, before...)
	if !w.local() {
		s.keepTrying(w, "list a worker's snapshots", func(ctx context.Context) error {
			_, err := s.inventory(ctx, w)
			return err
		})
	}
	s.Hooks.Joined()
}

func (s *Set) reported(w *worker, event *workerv1.WatchEvent) {
	switch status := event.GetStatus(); {
	case w.Node != "":
		s.Hooks.Nodes.NodeReported(w.Worker, status)
	case status != nil:
		w.watched = max(w.watched, status.GetSequence())
		s.record(w, status)
	case event.GetInfo() != nil:
		w.info = event.GetInfo()
		s.recheck(w)
		s.Hooks.Orphaned()
	}
}

func (s *Set) lost(w *worker, err error) {
	if w.Node != "" {
		s.log.Warn("cannot reach a node's worker", "worker", w.Name, "node", w.Node, "error", err)
		s.Hooks.Nodes.NodeUnreachable(w.Worker)
	} else if w.local() || len(s.placed[w.UID]) > 0 {
		s.log.Warn("cannot reach a worker, whose actors stay where they are", "worker", w.Name, "error", err)
	}
	w.reachable, w.lostBy = false, err
	w.markTried()
	s.retryWaiting()
}

// recheck has the reconcilers look again at a worker's sandboxes, at some others, and at those that wait for room.
func (s *Set) recheck(w *worker, others ...string) {
	for id := range sets.New(s.sandboxesOn(w)...).Insert(others...) {
		s.Hooks.Recheck(id)
	}
	s.retryWaiting()
}

// record takes a status from a worker, unless it has a later one.
func (s *Set) record(w *worker, status *workerv1.ActorStatus) {
	id, before := status.GetId(), w.statuses[status.GetId()]
	if status.GetSequence() <= before.GetSequence() {
		return
	}
	if status.GetPhase() == workerv1.ActorStatus_GONE {
		if delete(w.statuses, id); s.workerOf(id) == w {
			s.Hooks.Changed(id)
		}
		s.retryWaiting()
		return
	}
	if w.statuses[id] = status; workerid.IsBuild(id) {
		s.buildEpoch = max(s.buildEpoch, int64(status.GetEpoch()))
	}
	if !s.current(w, status) {
		s.fence(w, status)
		return
	}
	s.noteUsage(id, status.GetUsage())
	select {
	case s.starting[id] <- struct{}{}:
	default:
	}
	if !workerid.IsActor(id) || concernsActor(before, status) {
		s.Hooks.Changed(id)
	}
}

// concernsActor reports whether an actor has work to do after a change of its status. A new policy version is none.
func concernsActor(before, after *workerv1.ActorStatus) bool {
	phase := after.GetPhase()
	readiness := phase == workerv1.ActorStatus_RUNNING && (before.GetPhase() != phase || before.GetUnready() || after.GetUnready())
	limits := after.GetLimitReached().GetMessage() != before.GetLimitReached().GetMessage()
	backups := after.GetFiles().GetBackupError() != before.GetFiles().GetBackupError()
	usage := after.GetUsage().GetRunning().AsDuration() != before.GetUsage().GetRunning().AsDuration()
	return readiness || limits || backups || usage || after.GetIdle() || phase == workerv1.ActorStatus_FAILED
}
