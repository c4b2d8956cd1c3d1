package workers

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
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
	// Last is the worker that last had the actor's files, if any. It is preferred, since it has them cached.
	Last types.UID
	// Tied means that Last has files which are nowhere else. No other worker will do while its pod exists.
	Tied bool
	// Boots means that the actor is to boot on its files, which a worker of the first release would leave out.
	Boots bool
	// Retry is called once after a refusal, when the answer may have changed. It must not block, and may be nil.
	Retry func()
}

// NeedsPlacement reports whether a sandbox can start only after Place, and after its placement has been stored.
func (s *Set) NeedsPlacement() bool { return s.localWorker() == nil }

func (s *Set) localWorker() *worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workers[""]
}

// Place gives a sandbox a placement, in place of any that it had, or says why there is none. An actor's epoch will be
// above after. A refusal that is marked Retry has changed nothing, and the caller must try again by itself.
func (s *Set) Place(ctx context.Context, id string, after int64, request Request) (Placement, *failure.Error) {
	if !s.NeedsPlacement() {
		return Placement{}, nil
	}
	// An earlier try may have started it, and until its worker says otherwise it may go nowhere else.
	if err := s.Terminate(ctx, id); err != nil {
		refusal := refuse(v1alpha1.ReasonWorkerUnavailable,
			"worker %s may have started the sandbox and does not answer: the next start follows once it does, or once its pod is gone", s.WorkerOf(id))
		refusal.Retry, refusal.Err = true, err
		return Placement{}, refusal
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, request.Owner)
	if s.justFound(id) {
		return s.placements[id], refuse(v1alpha1.ReasonPreparing, "its sandbox has just been found running")
	}
	after = max(after, s.placements[id].Epoch)
	s.unassign(id)
	w, refusal := s.chooseFor(id, request)
	if w == nil {
		return Placement{}, refusal
	}
	p := Placement{Worker: w.Name, WorkerUID: w.UID, Epoch: after + 1}
	if workerid.IsBuild(id) {
		s.buildEpoch++
		p.Epoch = s.buildEpoch
	}
	s.assign(id, p)
	return p, nil
}

// Puller returns a worker, full or not, that may be given these images and the request's pull Secrets, or says why
// there is none.
func (s *Set) Puller(request Request, containers ...v1alpha1.Container) (workerv1.WorkerClient, *failure.Error) {
	if w := s.localWorker(); w != nil {
		return w.Client, nil
	}
	for _, container := range containers {
		if reference.IsLocal(container.Image) {
			return nil, refuse(v1alpha1.ReasonImagePullFailed, "image %q names a worker's own files, which a cluster refuses: push it to a registry", container.Image)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w, refusal := s.choose(request, false)
	if w == nil {
		return nil, refusal
	}
	return w.Client, nil
}

// choose needs the lock.
func (s *Set) choose(request Request, needsRoom bool) (*worker, *failure.Error) {
	pools, refusal := s.poolsFor(request)
	if refusal == nil {
		workers := able(slices.DeleteFunc(slices.Collect(s.hosts()), func(w *worker) bool { return !w.in(pools) || request.Boots && w.WritesPlain }), request.Snapshot)
		// During an upgrade, an outdated worker may lack the runsc build that the others' snapshots need.
		current := slices.DeleteFunc(slices.Clone(workers), func(w *worker) bool { return w.Outdated })
		last := slices.DeleteFunc(slices.Clone(current), func(w *worker) bool { return w.UID != request.Last })
		for _, some := range [][]*worker{last, current, workers} {
			if w := s.best(some, request.Snapshot, needsRoom); w != nil {
				return w, nil
			}
		}
		refusal = explain(pools, workers)
	}
	return nil, s.await(request, refusal)
}

// await has a request that is refused retried when the answer may have changed. It needs the lock.
func (s *Set) await(request Request, refusal *failure.Error) *failure.Error {
	if request.Retry != nil {
		s.waiting[request.Owner] = request.Retry
	}
	return refusal
}

// in reports whether a worker takes what is meant for any of these pools.
func (w *worker) in(pools []v1alpha1.Object) bool {
	return w.local() || slices.ContainsFunc(pools, func(p v1alpha1.Object) bool { return store.KeyOf(p) == w.Pool })
}

func (s *Set) poolsFor(request Request) ([]v1alpha1.Object, *failure.Error) {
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
	placed := s.placed[w.UID]
	free := int(cmp.Or(w.info.GetMaxActors(), math.MaxInt32/2)) - len(placed)
	for id, status := range w.statuses {
		if status.GetPhase() != workerv1.ActorStatus_FAILED && !placed.Has(id) {
			free--
		}
	}
	return free
}

// explain says why none of the workers of some pools takes a sandbox.
func explain(pools []v1alpha1.Object, workers []*worker) *failure.Error {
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
	return refuse(v1alpha1.ReasonPreparing, "waiting for a worker of %s", named)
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

func refuse(reason, format string, args ...any) *failure.Error {
	return failure.NotReady(reason, fmt.Sprintf(format, args...))
}
