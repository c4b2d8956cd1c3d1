package workers

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// ErrMustMove is the cause of a refusal where an actor is tied to a worker that cannot run it, and another could once
// the actor's files are in a snapshot.
var ErrMustMove = errors.New("the actor's files must be saved before it can move")

// chooseFor is choose for a sandbox that may be tied to a worker. It needs the lock.
func (s *Set) chooseFor(id string, request Request) (*worker, *failure.Error) {
	w := s.tiedTo(request)
	if w == nil {
		return s.choose(request, true)
	}
	pools, refusal := s.poolsFor(request)
	free := s.free(w)
	if last := w.statuses[id]; last != nil && last.GetPhase() != workerv1.ActorStatus_FAILED {
		// That sandbox has been ended, and the watch is about to say so.
		free++
	}
	var why string
	switch {
	case refusal != nil:
		return nil, s.await(request, refusal)
	case !w.reachable && w.answerDue():
		return nil, s.await(request, refuse(v1alpha1.ReasonPreparing, "waiting for worker %s, which has the actor's newest files", w.Name))
	case !w.reachable:
		return nil, s.await(request, unreachableWithFiles(w))
	case w.draining():
		why = "is stopping"
	case !w.in(pools):
		why = "is not in the actor's pool"
	case free <= 0:
		why = "is full"
	default:
		return w, nil
	}
	const tied = "worker %s has the actor's newest files and %s, and %s"
	if !w.SharesSnapshots {
		return nil, s.await(request, refuse(v1alpha1.ReasonNoCapacity, tied, w.Name, why, "its pool has no snapshotStore through which they could move"))
	}
	if other, refusal := s.choose(request, true); other == nil {
		return nil, refuse(refusal.Reason, tied, w.Name, why, refusal.Message)
	}
	refusal = refuse(v1alpha1.ReasonPreparing, tied, w.Name, why, "they are being moved")
	refusal.Err = ErrMustMove
	return nil, s.await(request, refusal)
}

// tiedTo returns the worker that a request is tied to, or nil if there is none or its pod is gone. One of the first
// release has kept no files. It needs the lock.
func (s *Set) tiedTo(request Request) *worker {
	if w := s.workers[request.Last]; request.Tied && w != nil && !w.WritesPlain {
		return w
	}
	return nil
}

func unreachableWithFiles(w *worker) *failure.Error {
	return refuse(v1alpha1.ReasonWorkerUnavailable, "worker %s has the actor's newest files and does not answer: "+
		"wait until it does, or delete its pod to go on from the newest backup", w.Name)
}

// ForFiles returns the worker through which to reach the files of an actor that has no sandbox. That is the one that it
// is tied to, or else one of its pool, which finds them in the shared store. It takes no place on that worker.
func (s *Set) ForFiles(ctx context.Context, request Request) (Worker, error) {
	if w := s.localWorker(); w != nil {
		return w.Worker, nil
	}
	wait, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	_ = s.AwaitContact(wait) // Only the chosen worker must answer.
	s.mu.Lock()
	defer s.mu.Unlock()
	request.Boots = true
	w, refusal := s.tiedTo(request), (*failure.Error)(nil)
	if w == nil {
		w, refusal = s.choose(request, false)
	} else if !w.reachable {
		refusal = unreachableWithFiles(w)
	}
	if refusal != nil {
		return Worker{}, refusal
	}
	return w.Worker, nil
}

// SaveFiles takes a snapshot of the files of an actor that has no sandbox. saved is false, with no error, if the
// snapshot that the call names in files_from has them all.
func (s *Set) SaveFiles(ctx context.Context, request Request, call *workerv1.SaveFilesRequest) (saved bool, err error) {
	to, err := s.ForFiles(ctx, request)
	if err != nil {
		return false, err
	}
	// A snapshot that is abandoned could still be published, after its name has been released.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpointTimeout)
	defer cancel()
	if _, err = to.Client.SaveFiles(ctx, call); status.Code(err) == codes.NotFound {
		return false, nil
	} else if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.workers[to.UID]; w != nil {
		w.snapshots.Insert(call.GetSnapshot())
	}
	return true, nil
}

// UIDOf returns the UID of the worker with a name, or "".
func (s *Set) UIDOf(name string) types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.hosts() {
		if w.Name == name {
			return w.UID
		}
	}
	return ""
}
