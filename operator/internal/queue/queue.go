// Package queue runs a reconciler from a client-go work queue.
package queue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

var defaultRetries = backoff.Policy{First: 20 * time.Millisecond, Max: 30 * time.Second}

// Queue gives each key its own goroutine, so a slow object delays no other. One key is never reconciled twice at once.
type Queue struct {
	workqueue.TypedRateLimitingInterface[store.Key]
	log       *slog.Logger
	reconcile func(context.Context, store.Key) error

	mu      sync.Mutex
	cancels map[store.Key]context.CancelFunc
}

// New returns a queue that calls reconcile for each key that is added, and again with back-off while it fails.
func New(name string, log *slog.Logger, reconcile func(context.Context, store.Key) error) *Queue {
	return NewWithBackoff(name, log, defaultRetries, reconcile)
}

// NewWithBackoff is New with other waits after a failure.
func NewWithBackoff(name string, log *slog.Logger, retries backoff.Policy, reconcile func(context.Context, store.Key) error) *Queue {
	return &Queue{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue[store.Key](&backoff.PerKey[store.Key]{Policy: retries}),
		log:                        log.With("reconciler", name),
		reconcile:                  reconcile,
		cancels:                    map[store.Key]context.CancelFunc{},
	}
}

// Interrupt is Add for a change that makes the work in progress on key pointless: it cancels that work's context.
func (q *Queue) Interrupt(key store.Key) {
	q.mu.Lock()
	if cancel := q.cancels[key]; cancel != nil {
		cancel()
	}
	q.mu.Unlock()
	q.Add(key)
}

// Run works until ctx ends, and returns once every call of reconcile has.
func (q *Queue) Run(ctx context.Context) {
	context.AfterFunc(ctx, q.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()
	for {
		key, closed := q.Get()
		if closed || ctx.Err() != nil {
			return
		}
		running.Go(func() { q.process(ctx, key) })
	}
}

func (q *Queue) process(ctx context.Context, key store.Key) {
	defer q.Done(key)
	ctx, cancel := context.WithCancel(ctx)
	q.mu.Lock()
	q.cancels[key] = cancel
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.cancels, key)
		cancel()
	}()
	switch err := q.reconcile(ctx, key); {
	case err == nil, ctx.Err() != nil:
		q.Forget(key)
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		// The object changed meanwhile, which is no fault.
		q.AddRateLimited(key)
	default:
		q.log.Warn("will retry", "namespace", key.Namespace, "object", key.String(), "error", err)
		q.AddRateLimited(key)
	}
}

// RunAll runs queues side by side until ctx ends.
func RunAll(ctx context.Context, queues ...*Queue) {
	var running sync.WaitGroup
	for _, q := range queues {
		running.Go(func() { q.Run(ctx) })
	}
	running.Wait()
}
