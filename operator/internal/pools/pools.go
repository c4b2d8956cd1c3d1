// Package pools presents the workers of a cluster's pools to the reconcilers as one. It places each sandbox, sends
// each call to the worker that has the sandbox, and merges the workers' statuses.
//
// One actor never runs on two workers, because of three rules. Its home, a worker and an epoch, is stored before it is
// started there. It gets another only once that worker has ended the sandbox, or the worker's pod is gone: a worker
// that cannot be reached keeps its actors. And any copy with an epoch that has been given up is ended on sight.
//
// A copy with a later epoch than the stored one shows that the store has gone back, and its worker becomes the home. So
// does a second copy with the home's epoch, which is suspended. A copy of an actor that the store does not know is an
// orphan, and is left running.
package pools

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Hooks tell the reconcilers what the workers report. All but Missed are called with the Set's lock held, and must not block.
type Hooks struct {
	// Status gives the status of a sandbox at its home. It has no phase while that worker has not been heard from.
	Status func(*workerv1.ActorStatus)
	// Recheck means that what was known of a sandbox is in doubt, or that its worker has begun to drain.
	Recheck func(id string)
	// Joined means that a worker has come within reach.
	Joined func()
	// Orphaned means that a worker runs an orphan, or has begun to drain and may.
	Orphaned func()
	// Missed means that a purge did not reach every worker.
	Missed func(ctx context.Context, id string, cause error)
}

// Home is where a sandbox is, or may be.
type Home struct {
	Worker    string
	WorkerUID types.UID
	Epoch     int64
}

// Set is the workers of every pool. Its streaming calls are refused, since those go to a worker directly.
type Set struct {
	workerv1.WorkerClient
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
	mu    sync.Mutex
	hooks Hooks
	// workers is nil until SetWorkers.
	workers map[types.UID]*worker
	homes   map[string]Home
	// residents holds the ids of homes by their worker.
	residents map[types.UID]sets.Set[string]
	// waiting holds what to call, once, when there may be room.
	waiting map[store.Key]func()
	// sequence numbers the merged statuses. buildEpoch is the highest epoch of any build, as theirs are not stored.
	sequence   uint64
	buildEpoch int64
}

// New returns a set that knows the stored homes. The store must hold every write of earlier leaders.
func New(s store.Store, sharedNamespace string, log *slog.Logger) *Set {
	set := &Set{
		WorkerClient: workerv1.NewWorkerClient(noStreams{}), store: s, log: log, sharedNamespace: sharedNamespace,
		hooks: Hooks{
			Status: func(*workerv1.ActorStatus) {}, Recheck: func(string) {}, Joined: func() {}, Orphaned: func() {},
			Missed: func(context.Context, string, error) {},
		},
		homes: map[string]Home{}, residents: map[types.UID]sets.Set[string]{}, waiting: map[store.Key]func(){},
	}
	set.life, set.end = context.WithCancel(context.Background())
	set.unwatch = s.Watch(set.observe)
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, actor := range s.List(v1alpha1.KindActor, "") {
		set.follow(actor.(*v1alpha1.Actor))
	}
	for _, obj := range s.List(v1alpha1.KindRevision, "") {
		// No copy has epoch 0, so the build is ended once its worker is reached. Until then it counts as a holder of grants.
		if revision := obj.(*v1alpha1.Revision); revision.Status.WorkerUID != "" {
			set.settle(workerid.BuildOf(revision), Home{Worker: revision.Status.Worker, WorkerUID: revision.Status.WorkerUID})
		}
	}
	return set
}

// Attach sets the hooks, and reports every sandbox that has a home, whether or not its worker has been reached.
func (s *Set) Attach(hooks Hooks) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.workers == nil {
		return errors.New("the workers must be known first, or every actor would seem lost")
	}
	s.hooks = hooks
	for id, home := range s.homes {
		status := &workerv1.ActorStatus{Id: id}
		if w := s.workers[home.WorkerUID]; w != nil && s.atHome(w, w.statuses[id]) {
			status = w.statuses[id]
		}
		s.show(status)
	}
	return nil
}

// Close ends the watches, and waits for them.
func (s *Set) Close() {
	s.unwatch()
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.background.Wait()
}

func (s *Set) observe(change store.Change) {
	switch change.Object().(type) {
	case *v1alpha1.Actor:
		s.mu.Lock()
		defer s.mu.Unlock()
		old, _ := change.Old.(*v1alpha1.Actor)
		next, _ := change.New.(*v1alpha1.Actor)
		if old != nil && (next == nil || next.UID != old.UID) {
			s.evict(workerid.Actor(old))
		}
		if next != nil {
			s.follow(next)
		}
		if next != nil && (old == nil || old.UID != next.UID || workerid.Actor(old) != workerid.Actor(next)) {
			// What was an orphan may be this actor.
			for _, w := range s.workers {
				if status := w.statuses[workerid.Actor(next)]; status != nil {
					s.judge(w, status)
				}
			}
		}
	case *v1alpha1.WorkerPool, v1alpha1.Source:
		if change.SpecChanged() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.wake()
		}
	}
}

// follow takes an actor's stored home, unless it has been given a newer one that is still to be stored.
func (s *Set) follow(actor *v1alpha1.Actor) {
	id := workerid.Actor(actor)
	stored := Home{Worker: actor.Status.Worker, WorkerUID: actor.Status.WorkerUID, Epoch: actor.Status.Epoch}
	if home := s.homes[id]; home == stored || home.Epoch > stored.Epoch {
		return
	}
	s.evict(id)
	if stored.WorkerUID != "" {
		s.settle(id, stored)
	}
}

// settle, evict, wake, atHome and show need the lock.
func (s *Set) settle(id string, home Home) {
	s.homes[id] = home
	if s.residents[home.WorkerUID] == nil {
		s.residents[home.WorkerUID] = sets.New[string]()
	}
	s.residents[home.WorkerUID].Insert(id)
}

func (s *Set) evict(id string) {
	home, ok := s.homes[id]
	if !ok {
		return
	}
	delete(s.homes, id)
	if s.residents[home.WorkerUID].Delete(id).Len() == 0 {
		delete(s.residents, home.WorkerUID)
	}
	s.show(gone(id))
	s.wake()
}

func (s *Set) wake() {
	for _, retry := range s.waiting {
		retry()
	}
	clear(s.waiting)
}

// atHome reports whether a status, which may be nil, is that of the one copy that should exist.
func (s *Set) atHome(w *worker, status *workerv1.ActorStatus) bool {
	home, ok := s.homes[status.GetId()]
	return ok && home.WorkerUID == w.UID && uint64(home.Epoch) == status.GetEpoch()
}

func (s *Set) show(status *workerv1.ActorStatus) {
	s.sequence++
	status = proto.CloneOf(status)
	status.Sequence = s.sequence
	s.hooks.Status(status)
}

func gone(id string) *workerv1.ActorStatus {
	return &workerv1.ActorStatus{Id: id, Phase: workerv1.ActorStatus_GONE}
}

// HomeOf returns a sandbox's home, which is zero if it has none.
func (s *Set) HomeOf(id string) Home {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.homes[id]
}

// WorkerOf returns the name of a sandbox's worker, or "".
func (s *Set) WorkerOf(id string) string { return s.HomeOf(id).Worker }

// Draining reports whether a sandbox's worker is waiting for it to be suspended.
func (s *Set) Draining(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.workers[s.homes[id].WorkerUID]
	return w != nil && w.reachable && w.draining()
}
