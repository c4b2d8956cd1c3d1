package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// tidyTimeout bounds the wait for workers whose answer nothing depends on.
const tidyTimeout = 10 * time.Second

var errNoWorkers = errors.New("no worker can be reached")

// each calls every worker that is within reach, at once, and returns how many those were. It also fails if a worker
// that is out of reach matters. matters is called with the lock held.
func (s *Set) each(matters func(*worker) bool, call func(*worker) error) (int, error) {
	var workers []*worker
	var missed error
	s.mu.Lock()
	for w := range s.hosts() {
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
			if err := call(w); err != nil {
				errs[i] = fmt.Errorf("worker %s: %s", w.Name, status.Convert(err).Message())
			}
		})
	}
	calls.Wait()
	return len(workers), errors.Join(append(errs, missed)...)
}

func none(*worker) bool { return false }

// all is each for a call that concerns the shared store too, and so needs at least one worker.
func (s *Set) all(matters func(*worker) bool, call func(*worker) error) error {
	asked, err := s.each(matters, call)
	if asked == 0 {
		return cmp.Or(err, errNoWorkers)
	}
	return err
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
		s.retryWaiting()
	}
	return stored, nil
}

// HasSnapshot reports whether a snapshot has been published. It fails rather than miss one of the shared store, since the
// caller may conclude that an actor's memory was never saved.
func (s *Set) HasSnapshot(ctx context.Context, name string) (bool, error) {
	var found atomic.Bool
	err := s.all(none, func(w *worker) error {
		stored, err := s.inventory(ctx, w)
		if slices.Contains(stored.GetSnapshots(), name) {
			found.Store(true)
		}
		return err
	})
	if err != nil {
		return false, fmt.Errorf("look for snapshot %s: %w", name, err)
	}
	return found.Load(), nil
}

// DeleteSnapshot fails unless the shared store and every copy are dealt with.
func (s *Set) DeleteSnapshot(ctx context.Context, name string) error {
	return s.all(func(w *worker) bool { return !w.inventoried || w.snapshots.Has(name) }, func(w *worker) error {
		_, err := w.Client.DeleteSnapshot(ctx, &workerv1.DeleteSnapshotRequest{Snapshot: name})
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			w.snapshots.Delete(name)
		}
		return err
	})
}

// PurgeAgain finishes a purge that Hooks.Missed has reported.
func (s *Set) PurgeAgain(ctx context.Context, id string) error {
	return s.purgeEverywhere(ctx, &workerv1.TerminateRequest{Id: id, Purge: true}, nil)
}

// purgeEverywhere fails if it misses a worker. done, unless nil, has purged already.
func (s *Set) purgeEverywhere(ctx context.Context, request *workerv1.TerminateRequest, done *worker) error {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	return s.all(func(*worker) bool { return true }, func(w *worker) (err error) {
		if w != done {
			_, err = w.Client.Terminate(ctx, request)
		}
		return err
	})
}

// RemoveImage drops an image from the cache of each reachable worker on which no sandbox is running it.
func (s *Set) RemoveImage(ctx context.Context, pinned string) {
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	_, err := s.each(none, func(w *worker) error {
		_, err := w.Client.RemoveImage(ctx, &workerv1.RemoveImageRequest{Pinned: pinned})
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound {
			return nil
		}
		return err
	})
	if err != nil {
		s.log.Warn("an image is left in a worker's cache", "error", err)
	}
}
