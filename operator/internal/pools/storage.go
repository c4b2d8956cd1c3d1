package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// tidyTimeout bounds the wait for workers whose answer nothing depends on.
const tidyTimeout = 10 * time.Second

var errNoWorkers = errors.New("no worker can be reached")

// Workers returns the workers that are within reach, by name.
func (s *Set) Workers() map[string]workerv1.WorkerClient {
	s.mu.Lock()
	defer s.mu.Unlock()
	clients := map[string]workerv1.WorkerClient{}
	for _, w := range s.workers {
		if w.reachable {
			clients[w.Name] = w.Client
		}
	}
	return clients
}

// each calls every worker that is within reach, at once, and returns how many those were. It also fails if a worker
// that is out of reach matters. matters is called with the lock held.
func (s *Set) each(ctx context.Context, matters func(*worker) bool, call func(context.Context, *worker) error) (int, error) {
	var workers []*worker
	var missed error
	s.mu.Lock()
	for _, w := range s.workers {
		if w.reachable {
			workers = append(workers, w)
		} else if matters(w) {
			missed = fmt.Errorf("worker %s cannot be reached", w.Name)
		}
	}
	s.mu.Unlock()
	errs := make([]error, len(workers))
	var calls sync.WaitGroup
	for i, w := range workers {
		calls.Go(func() {
			if err := call(ctx, w); err != nil {
				errs[i] = fmt.Errorf("worker %s: %s", w.Name, status.Convert(err).Message())
			}
		})
	}
	calls.Wait()
	return len(workers), errors.Join(append(errs, missed)...)
}

func none(*worker) bool { return false }

// inventory asks a worker what it stores, and notes its own snapshots.
func (s *Set) inventory(ctx context.Context, w *worker) (*workerv1.ListResponse, error) {
	s.mu.Lock()
	before, session := w.snapshots.Clone(), w.session
	s.mu.Unlock()
	stored, err := w.Client.List(ctx, &workerv1.ListRequest{})
	if err != nil {
		return nil, err
	}
	local := stored.GetLocalSnapshots()
	if !w.SharesSnapshots {
		local = stored.GetSnapshots()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// What was added during the call may be newer than its answer.
	w.snapshots = w.snapshots.Difference(before).Insert(local...)
	if !w.inventoried && session == w.session {
		w.inventoried = true
		s.wake()
	}
	return stored, nil
}

// List implements workerv1.WorkerClient. It fails rather than leave out a snapshot of the shared store, since the
// caller may conclude that an actor's memory was never saved.
func (s *Set) List(ctx context.Context, _ *workerv1.ListRequest, _ ...grpc.CallOption) (*workerv1.ListResponse, error) {
	var mu sync.Mutex
	snapshots, incomplete, actors := sets.New[string](), sets.New[string](), sets.New[string]()
	asked, err := s.each(ctx, none, func(ctx context.Context, w *worker) error {
		stored, err := s.inventory(ctx, w)
		mu.Lock()
		defer mu.Unlock()
		snapshots.Insert(stored.GetSnapshots()...).Insert(stored.GetLocalSnapshots()...)
		incomplete.Insert(stored.GetIncompleteSnapshots()...)
		actors.Insert(stored.GetActors()...)
		return err
	})
	if asked == 0 {
		err = errNoWorkers
	}
	if err != nil {
		return nil, err
	}
	return &workerv1.ListResponse{Snapshots: sets.List(snapshots), IncompleteSnapshots: sets.List(incomplete), Actors: sets.List(actors)}, nil
}

// DeleteSnapshot implements workerv1.WorkerClient. It fails unless the shared store and every copy are dealt with.
func (s *Set) DeleteSnapshot(ctx context.Context, request *workerv1.DeleteSnapshotRequest, options ...grpc.CallOption) (*workerv1.DeleteSnapshotResponse, error) {
	name := request.GetSnapshot()
	asked, err := s.each(ctx, func(w *worker) bool { return !w.inventoried || w.snapshots.Has(name) }, func(ctx context.Context, w *worker) error {
		_, err := w.Client.DeleteSnapshot(ctx, request, options...)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			w.snapshots.Delete(name)
		}
		return err
	})
	if asked == 0 {
		err = errNoWorkers
	}
	return &workerv1.DeleteSnapshotResponse{}, err
}

// Purge sends a Terminate that purges to every worker, and fails if it misses one. With no worker it fails too,
// since the shared store may have logs.
func (s *Set) Purge(ctx context.Context, request *workerv1.TerminateRequest) error {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	asked, err := s.each(ctx, func(*worker) bool { return true }, func(ctx context.Context, w *worker) error {
		_, err := w.Client.Terminate(ctx, request)
		return err
	})
	if asked == 0 {
		return cmp.Or(err, errNoWorkers)
	}
	return err
}

// RemoveImage implements workerv1.WorkerClient.
func (s *Set) RemoveImage(ctx context.Context, request *workerv1.RemoveImageRequest, options ...grpc.CallOption) (*workerv1.RemoveImageResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	_, err := s.each(ctx, none, func(ctx context.Context, w *worker) error {
		_, err := w.Client.RemoveImage(ctx, request, options...)
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound {
			return nil
		}
		return err
	})
	if err != nil {
		s.log.Warn("an image is left in a worker's cache", "error", err)
	}
	return &workerv1.RemoveImageResponse{}, nil
}
