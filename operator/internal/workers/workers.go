// Package workers owns the operator's connection to its workers. It watches them, places each sandbox on one, and sends
// each call to the worker that has the sandbox. One machine has a single local worker, and a cluster has those of its
// pools and nodes.
//
// One actor never runs on two workers, because of three rules. Its placement, a worker and an epoch, is stored before it
// is started there. It gets another only once that worker has ended the sandbox, or the worker's pod is gone: a worker
// that cannot be reached keeps its actors. And any copy with an epoch that has been given up is ended on sight.
package workers

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Worker describes a worker. On a cluster that is a pod, from its creation until the API server has removed it.
type Worker struct {
	Name string
	// UID is that of its pod. The worker that has none is the local one. It has no other beside it, so it has every
	// sandbox and takes every request, and no placement needs to be stored.
	UID types.UID
	// Pool is the WorkerPool that made it.
	Pool store.Key
	// Node is set for a worker that gives egress to the pods of that node, and hosts no sandbox of its own.
	Node string
	// Stopping means that the pod is being deleted.
	Stopping bool
	// Outdated means that a later pod of its pool has another template, so that this one is about to be replaced.
	Outdated bool
	// SharesSnapshots means that it can restore every snapshot, whichever worker took it.
	SharesSnapshots bool
	// WritesPlain means that it is of the first release, which does not encrypt its snapshots.
	WritesPlain bool
	// ConnectGrace is how long it lets requests finish before a suspend, where the routers are other processes.
	ConnectGrace time.Duration
	// Client is the same for the life of the worker.
	Client workerv1.WorkerClient
}

// worker is what is known of a Worker. Only Stopping and Outdated ever change in that.
type worker struct {
	Worker
	stop context.CancelFunc
	// tried is closed once the first attempt to reach it has ended, either way.
	tried     <-chan struct{}
	markTried context.CancelFunc

	// lostBy is why its watch last broke.
	lostBy error
	// reachable means that what follows is current, and session counts the times that it became so.
	reachable bool
	session   int
	info      *workerv1.WorkerInfo
	statuses  map[string]*workerv1.ActorStatus
	// watched is the highest sequence number that the watch has brought in this session.
	watched uint64
	// snapshots are those that it can restore without a download. inventoried means that it has been asked.
	snapshots   sets.Set[string]
	inventoried bool
}

func (w *worker) local() bool { return w.UID == "" }

func (w *worker) draining() bool { return w.Stopping || w.info.GetDraining() }

// Hooks tell the reconcilers what the workers report. All but Ended and Missed are called with the Set's lock held, so
// they must neither block nor call it.
type Hooks struct {
	// Changed means that a sandbox has ended, or has a status that its object must show or act on.
	Changed func(id string)
	// Recheck means that what was known of a sandbox is in doubt, or that its worker has begun to drain.
	Recheck func(id string)
	// Ended means that Terminate has succeeded.
	Ended func(id string)
	// Joined means that a worker that hosts sandboxes has come within reach.
	Joined func()
	// Orphaned means that a worker runs an orphan, or has begun to drain and may.
	Orphaned func()
	// Missed means that a purge did not reach every worker.
	Missed func(ctx context.Context, id string, cause error)
	Nodes  NodeHooks
}

// NodeHooks hear of the nodes' workers, with the Set's lock held.
type NodeHooks interface {
	// NodeUnreachable is called for a new worker, and whenever its watch breaks.
	NodeUnreachable(Worker)
	// NodeListed replaces all that was known of a worker, which may have restarted.
	NodeListed(Worker, map[string]*workerv1.ActorStatus)
	NodeReported(Worker, *workerv1.ActorStatus)
	NodeRemoved(Worker)
}

// Set is all the workers of an operator.
type Set struct {
	// Hooks must be set before Start.
	Hooks Hooks

	store store.Store
	log   *slog.Logger
	// sharedNamespace holds the pools that serve namespaces with none of their own.
	sharedNamespace string

	// life ends the watches and the calls that background counts.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	unwatch    func()

	// mu guards what follows, and the changing fields of every worker. It is never held across a call.
	mu         sync.Mutex
	workers    map[types.UID]*worker
	placements map[string]Placement
	// placed holds the ids of placements by their worker.
	placed map[types.UID]sets.Set[string]
	// waiting holds what to call, once, when there may be room.
	waiting map[store.Key]func()
	// starting holds a signal for each Run or Restore under way, which tells it of a new status.
	starting map[string]chan struct{}
	// usage holds the latest total of each actor, until it is purged.
	usage map[string]*workerv1.Usage
	// buildEpoch is the highest epoch of any build, as theirs are not stored.
	buildEpoch int64
}

// New returns an empty set. It needs Start, and then SetWorkers, before a reconciler uses it: a worker that it has not
// been given counts as gone.
func New(s store.Store, sharedNamespace string, log *slog.Logger) *Set {
	life, end := context.WithCancel(context.Background())
	return &Set{
		store: s, log: log, sharedNamespace: sharedNamespace, life: life, end: end, unwatch: func() {},
		placements: map[string]Placement{}, placed: map[types.UID]sets.Set[string]{},
		waiting: map[store.Key]func(){}, starting: map[string]chan struct{}{}, usage: map[string]*workerv1.Usage{},
	}
}

// Close ends the watches, and waits for them.
func (s *Set) Close() {
	s.unwatch()
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.background.Wait()
}

// hosts yields the workers that host sandboxes. It needs the lock.
func (s *Set) hosts() iter.Seq[*worker] {
	return func(yield func(*worker) bool) {
		for _, w := range s.workers {
			if w.Node == "" && !yield(w) {
				return
			}
		}
	}
}

// Clients returns the reachable workers that host sandboxes, by name.
func (s *Set) Clients() map[string]workerv1.WorkerClient { return s.clients(false) }

// NodeClients returns the reachable workers of nodes, by name.
func (s *Set) NodeClients() map[string]workerv1.WorkerClient { return s.clients(true) }

func (s *Set) clients(ofNodes bool) map[string]workerv1.WorkerClient {
	s.mu.Lock()
	defer s.mu.Unlock()
	clients := map[string]workerv1.WorkerClient{}
	for _, w := range s.workers {
		if w.reachable && ofNodes == (w.Node != "") {
			clients[w.Name] = w.Client
		}
	}
	return clients
}

// workerOf returns a sandbox's worker, or nil if it has none or that is gone. It needs the lock.
func (s *Set) workerOf(id string) *worker { return s.workers[s.placements[id].WorkerUID] }

// WorkerOf returns the name of a sandbox's worker, or "".
func (s *Set) WorkerOf(id string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.workerOf(id); w != nil {
		return w.Name
	}
	return s.placements[id].Worker
}

// Draining reports whether a sandbox's worker is waiting for it to be suspended.
func (s *Set) Draining(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.workerOf(id)
	return w != nil && w.reachable && w.draining()
}

// Status returns the latest status seen of a sandbox, or nil. It can lag behind the worker, and has no phase where the
// sandbox is placed on a worker that has never answered or is gone.
func (s *Set) Status(id string) *workerv1.ActorStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, placed := s.placements[id]
	switch w := s.workerOf(id); {
	case placed && (w == nil || w.session == 0):
		return &workerv1.ActorStatus{Id: id}
	case w != nil && s.current(w, w.statuses[id]):
		return w.statuses[id]
	}
	return nil
}

// IDs returns the ids that have a placement or a Status, sorted.
func (s *Set) IDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := sets.KeySet(s.placements)
	for w := range s.hosts() {
		ids.Insert(s.sandboxesOn(w)...)
	}
	return sets.List(ids)
}

// sandboxesOn returns the ids that belong on a worker. It needs the lock.
func (s *Set) sandboxesOn(w *worker) []string {
	if w.local() {
		return slices.Collect(maps.Keys(w.statuses))
	}
	return s.placed[w.UID].UnsortedList()
}
