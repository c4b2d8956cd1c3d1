package pools

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// snapshotWorth is how many free places a worker's own copy of the snapshot makes up for. Without a bound, every actor
// of a source would go to the worker that built it.
const snapshotWorth = 8

// Request asks for a worker.
type Request struct {
	// Owner is who asks. Its namespace is where the pools are looked for.
	Owner store.Key
	// Pool is nil for any pool of the namespace, or of the shared namespace if it has none.
	Pool *v1alpha1.LocalRef
	// Snapshot is the one to restore, if any.
	Snapshot string
	// Retry is called once after a refusal, when the answer may have changed. It must not block.
	Retry func()
}

// Place gives a sandbox a home, in place of any that it had, or says why there is none. The caller has made sure that
// the old home is empty. An actor's epoch will be above after, and its home must be stored before it is started.
func (s *Set) Place(id string, after int64, request Request) (Home, *condition.Readiness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, request.Owner)
	if s.found(id) {
		return s.homes[id], new(condition.Preparing("its sandbox has just been found running"))
	}
	after = max(after, s.homes[id].Epoch)
	s.evict(id)
	w, refusal := s.choose(request, true)
	if w == nil {
		return Home{}, refusal
	}
	home := Home{Worker: w.Name, WorkerUID: w.UID, Epoch: after + 1}
	if workerid.IsBuild(id) {
		s.buildEpoch++
		home.Epoch = s.buildEpoch
	}
	s.settle(id, home)
	return home, nil
}

// Release gives up a home at which nothing was started, or whose sandbox has ended.
func (s *Set) Release(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evict(id)
}

// Puller returns a worker, full or not, that may be given the request's pull Secrets, or says why there is none.
func (s *Set) Puller(request Request) (workerv1.WorkerClient, *condition.Readiness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w, refusal := s.choose(request, false)
	if w == nil {
		return nil, refusal
	}
	return w.Client, nil
}

// choose needs the lock.
func (s *Set) choose(request Request, needsRoom bool) (*worker, *condition.Readiness) {
	pools, refusal := s.poolsFor(request)
	if refusal == nil {
		var workers []*worker
		for _, w := range s.workers {
			if slices.ContainsFunc(pools, func(p v1alpha1.Object) bool { return store.KeyOf(p) == w.Pool }) {
				workers = append(workers, w)
			}
		}
		workers = able(workers, request.Snapshot)
		// During an upgrade, an outdated worker may lack the runsc build that the others' snapshots need.
		current := slices.DeleteFunc(slices.Clone(workers), func(w *worker) bool { return w.Outdated })
		for _, some := range [][]*worker{current, workers} {
			if w := s.best(some, request.Snapshot, needsRoom); w != nil {
				return w, nil
			}
		}
		refusal = explain(pools, workers)
	}
	s.waiting[request.Owner] = request.Retry
	return nil, refusal
}

func (s *Set) poolsFor(request Request) ([]v1alpha1.Object, *condition.Readiness) {
	in := func(namespace string) []v1alpha1.Object {
		return slices.DeleteFunc(slices.Clone(s.store.List(v1alpha1.KindWorkerPool, namespace)), func(p v1alpha1.Object) bool {
			return p.GetDeletionTimestamp() != nil || request.Pool != nil && p.GetName() != request.Pool.Name
		})
	}
	namespace := request.Owner.Namespace
	pools := in(namespace)
	if len(pools) == 0 && request.Pool == nil {
		pools = in(s.sharedNamespace)
	}
	switch {
	case len(pools) > 0:
		return pools, nil
	case request.Pool != nil:
		return nil, refuse(v1alpha1.ReasonReferenceNotFound, "WorkerPool/%s does not exist in namespace %s: apply it", request.Pool.Name, namespace)
	}
	return nil, refuse(v1alpha1.ReasonNoCapacity, "there is no WorkerPool in namespace %s, nor a shared one in %s: apply one", namespace, s.sharedNamespace)
}

// able returns the workers that may be able to restore a snapshot. If none is, that is all of them, so that the
// restore fails and says why.
func able(workers []*worker, snapshot string) []*worker {
	some := slices.DeleteFunc(slices.Clone(workers), func(w *worker) bool {
		return snapshot != "" && !w.mayRestore(snapshot)
	})
	if len(some) == 0 {
		return workers
	}
	return some
}

// best needs the lock.
func (s *Set) best(workers []*worker, snapshot string, needsRoom bool) (best *worker) {
	var top int
	for _, w := range workers {
		if !w.usable() {
			continue
		}
		score := s.free(w)
		if needsRoom && score <= 0 {
			continue
		}
		if w.snapshots.Has(snapshot) {
			score += snapshotWorth
		}
		if best == nil || cmp.Or(cmp.Compare(score, top), strings.Compare(best.Name, w.Name)) > 0 {
			best, top = w, score
		}
	}
	return best
}

func (w *worker) usable() bool {
	return w.reachable && !w.draining() && (w.SharesSnapshots || w.inventoried)
}

// free counts the places that are neither promised nor taken. It needs the lock.
func (s *Set) free(w *worker) int {
	residents := s.residents[w.UID]
	free := int(cmp.Or(w.info.GetMaxActors(), math.MaxInt32/2)) - len(residents)
	for id, status := range w.statuses {
		if status.GetPhase() != workerv1.ActorStatus_FAILED && !residents.Has(id) {
			free--
		}
	}
	return free
}

// explain says why none of the workers of some pools takes a sandbox.
func explain(pools []v1alpha1.Object, workers []*worker) *condition.Readiness {
	var names []string
	wanted := false
	for _, pool := range pools {
		names = append(names, "WorkerPool/"+pool.GetName())
		replicas := pool.(*v1alpha1.WorkerPool).Spec.Replicas
		wanted = wanted || replicas == nil || *replicas > 0
	}
	named := strings.Join(names, ", ") + " in namespace " + pools[0].GetNamespace()
	some := func(is func(*worker) bool) bool { return slices.ContainsFunc(workers, is) }
	switch {
	case !wanted:
		return refuse(v1alpha1.ReasonNoCapacity, "%s has no workers: raise replicas", named)
	case some((*worker).answerDue):
	case some((*worker).usable):
		return refuse(v1alpha1.ReasonNoCapacity, "%s is full: raise replicas or maxActors, or suspend or delete an actor", named)
	case some(func(w *worker) bool { return w.session > 0 && !w.draining() }):
		return refuse(v1alpha1.ReasonWorkerUnavailable, "no worker of %s can be reached", named)
	}
	return new(condition.Preparing("waiting for a worker of " + named))
}

// answerDue reports whether a worker is being asked for the first time, as all are by a new leader.
func (w *worker) answerDue() bool {
	select {
	case <-w.tried:
		return w.reachable && !w.SharesSnapshots && !w.inventoried
	default:
		return true
	}
}

func refuse(reason, format string, args ...any) *condition.Readiness {
	return &condition.Readiness{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
