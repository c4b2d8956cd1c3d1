package pools

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// tidyTimeout bounds the wait for workers whose answer nothing depends on.
const tidyTimeout = 10 * time.Second

// ErrNoWorkers is List's error while no worker can be asked.
var ErrNoWorkers = errors.New("no worker can be reached")

// each calls every worker that is within reach, at once, and returns how many those were.
func (s *Set) each(ctx context.Context, call func(context.Context, *worker) error) (int, error) {
	var workers []*worker
	s.mu.Lock()
	for _, w := range s.workers {
		if w.reachable {
			workers = append(workers, w)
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
	return len(workers), errors.Join(errs...)
}

// tidy is each for work whose failure leaves only garbage behind.
func (s *Set) tidy(ctx context.Context, call func(context.Context, *worker) error) {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	if _, err := s.each(ctx, call); err != nil {
		s.log.Warn("some garbage is left for later", "error", err)
	}
}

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
	asked, err := s.each(ctx, func(ctx context.Context, w *worker) error {
		stored, err := s.inventory(ctx, w)
		mu.Lock()
		defer mu.Unlock()
		snapshots.Insert(stored.GetSnapshots()...).Insert(stored.GetLocalSnapshots()...)
		incomplete.Insert(stored.GetIncompleteSnapshots()...)
		actors.Insert(stored.GetActors()...)
		return err
	})
	if asked == 0 {
		err = ErrNoWorkers
	}
	if err != nil {
		return nil, err
	}
	return &workerv1.ListResponse{Snapshots: sets.List(snapshots), IncompleteSnapshots: sets.List(incomplete), Actors: sets.List(actors)}, nil
}

// DeleteSnapshot implements workerv1.WorkerClient. It fails only if every worker that was asked does, so that neither
// one broken worker nor the last pool's removal holds an object for ever. A sweep finishes the job.
func (s *Set) DeleteSnapshot(ctx context.Context, request *workerv1.DeleteSnapshotRequest, options ...grpc.CallOption) (*workerv1.DeleteSnapshotResponse, error) {
	var deleted atomic.Bool
	_, err := s.each(ctx, func(ctx context.Context, w *worker) error {
		s.mu.Lock()
		w.snapshots.Delete(request.GetSnapshot())
		s.mu.Unlock()
		_, err := w.Client.DeleteSnapshot(ctx, request, options...)
		deleted.CompareAndSwap(false, err == nil)
		return err
	})
	if deleted.Load() {
		err = nil
	}
	return &workerv1.DeleteSnapshotResponse{}, err
}

// RemoveImage implements workerv1.WorkerClient.
func (s *Set) RemoveImage(ctx context.Context, request *workerv1.RemoveImageRequest, options ...grpc.CallOption) (*workerv1.RemoveImageResponse, error) {
	s.tidy(ctx, func(ctx context.Context, w *worker) error {
		_, err := w.Client.RemoveImage(ctx, request, options...)
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound {
			return nil
		}
		return err
	})
	return &workerv1.RemoveImageResponse{}, nil
}
