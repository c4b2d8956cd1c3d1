package workers

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Placement is where a sandbox is, or may be. The zero Placement is on the local worker if there is one, and otherwise
// nowhere. Any other must be stored before the sandbox is started.
type Placement struct {
	Worker    string
	WorkerUID types.UID
	Epoch     int64
}

// matches reports whether a status from the placement's worker is that of the copy which was placed there.
func (p Placement) matches(status *workerv1.ActorStatus) bool {
	return status != nil && (p.WorkerUID == "" || uint64(p.Epoch) == status.GetEpoch())
}

// Start reads the stored placements, and follows them from then on. The store must hold every write of earlier leaders.
func (s *Set) Start() {
	s.unwatch = s.store.Watch(s.observe)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, actor := range s.store.List(v1alpha1.KindActor, "") {
		s.load(actor.(*v1alpha1.Actor))
	}
	for _, obj := range s.store.List(v1alpha1.KindRevision, "") {
		// No copy has epoch 0, so the build is ended once its worker is reached. Until then it counts as having grants.
		if revision := obj.(*v1alpha1.Revision); revision.Status.WorkerUID != "" {
			s.assign(workerid.BuildOf(revision), Placement{Worker: revision.Status.Worker, WorkerUID: revision.Status.WorkerUID})
		}
	}
}

// PlacementOf returns a sandbox's placement.
func (s *Set) PlacementOf(id string) Placement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.placements[id]
}

// Release gives up a placement at which nothing was started, or whose sandbox has ended.
func (s *Set) Release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unassign(id)
}

func (s *Set) observe(change store.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch change.Object().(type) {
	case *v1alpha1.Actor:
		old, _ := change.Old.(*v1alpha1.Actor)
		next, _ := change.New.(*v1alpha1.Actor)
		if old != nil && (next == nil || next.UID != old.UID) {
			s.unassign(workerid.Actor(old))
		}
		if next == nil {
			return
		}
		s.load(next)
		if id := workerid.Actor(next); old == nil || old.UID != next.UID || workerid.Actor(old) != id {
			// What was an orphan may be this actor.
			for w := range s.hosts() {
				s.fence(w, w.statuses[id])
			}
		}
	case *v1alpha1.WorkerPool, v1alpha1.Source:
		if change.SpecChanged() {
			s.retryWaiting()
		}
	}
}

// load takes an actor's stored placement, unless it has been given a newer one that is still to be stored. It and all
// that follows need the lock.
func (s *Set) load(actor *v1alpha1.Actor) {
	id := workerid.Actor(actor)
	stored := Placement{Worker: actor.Status.Worker, WorkerUID: actor.Status.WorkerUID, Epoch: actor.Status.Epoch}
	if known := s.placements[id]; known == stored || known.Epoch > stored.Epoch {
		return
	}
	s.unassign(id)
	if stored.WorkerUID != "" {
		s.assign(id, stored)
	}
}

func (s *Set) assign(id string, p Placement) {
	s.placements[id] = p
	if s.placed[p.WorkerUID] == nil {
		s.placed[p.WorkerUID] = sets.New[string]()
	}
	s.placed[p.WorkerUID].Insert(id)
}

func (s *Set) unassign(id string) {
	p, ok := s.placements[id]
	if !ok {
		return
	}
	delete(s.placements, id)
	if s.placed[p.WorkerUID].Delete(id).Len() == 0 {
		delete(s.placed, p.WorkerUID)
	}
	s.Hooks.Changed(id)
	s.retryWaiting()
}

// current reports whether a status, which may be nil, is that of the one copy that should exist.
func (s *Set) current(w *worker, status *workerv1.ActorStatus) bool {
	p := s.placements[status.GetId()]
	return p.WorkerUID == w.UID && p.matches(status)
}

func (s *Set) retryWaiting() {
	for _, retry := range s.waiting {
		retry()
	}
	clear(s.waiting)
}
