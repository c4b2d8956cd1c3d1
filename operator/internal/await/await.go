// Package await lets callers sleep until stored objects reach a state.
package await

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/store"
)

// ErrStopped ends every wait when the operator stops.
var ErrStopped error = failure.New(codes.Unavailable, "the daemon is shutting down")

// Hub wakes only those who wait for the object that changed.
type Hub struct {
	stopped chan struct{}

	mu      sync.Mutex
	waiters map[store.Key]sets.Set[chan struct{}]
}

// NewHub returns a hub that needs Notify called for each change of the store.
func NewHub() *Hub {
	return &Hub{stopped: make(chan struct{}), waiters: map[store.Key]sets.Set[chan struct{}]{}}
}

// Stop ends present and future waits with ErrStopped. Call it once.
func (h *Hub) Stop() { close(h.stopped) }

// Stopped is closed by Stop.
func (h *Hub) Stopped() <-chan struct{} { return h.stopped }

// Notify wakes those who wait for the changed object.
func (h *Hub) Notify(change store.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for wake := range h.waiters[store.KeyOf(change.Object())] {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Until calls done now and after each change of one of keys, until it returns true or an error.
func (h *Hub) Until(ctx context.Context, done func() (bool, error), keys ...store.Key) error {
	wake := make(chan struct{}, 1)
	h.mu.Lock()
	for _, key := range keys {
		if h.waiters[key] == nil {
			h.waiters[key] = sets.New[chan struct{}]()
		}
		h.waiters[key].Insert(wake)
	}
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, key := range keys {
			if h.waiters[key].Delete(wake).Len() == 0 {
				delete(h.waiters, key)
			}
		}
	}()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-wake:
		case <-h.stopped:
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
