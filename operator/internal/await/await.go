// Package await lets callers sleep until stored objects reach a state.
package await

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// ErrStopped ends every wait when the operator stops.
var ErrStopped error = failure.New(codes.Unavailable, "the daemon is shutting down")

// Hub wakes only those who wait for the object that changed.
type Hub struct {
	life context.Context
	stop context.CancelFunc

	mu      sync.Mutex
	waiters map[store.Key]sets.Set[chan struct{}]
}

// NewHub returns a hub that needs Notify called for each change of the store.
func NewHub() *Hub {
	life, stop := context.WithCancel(context.Background())
	return &Hub{life: life, stop: stop, waiters: map[store.Key]sets.Set[chan struct{}]{}}
}

// Stop ends present and future waits with ErrStopped.
func (h *Hub) Stop() { h.stop() }

// Life ends with Stop.
func (h *Hub) Life() context.Context { return h.life }

// Notify wakes those who wait for the changed object.
func (h *Hub) Notify(change store.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := store.KeyOf(change.Object())
	for _, key.Name = range []string{key.Name, ""} {
		for wake := range h.waiters[key] {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
	}
}

// Until calls done now and after each change of one of keys, until it returns true or an error. A key with no name
// covers its kind in its namespace.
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
		case <-h.life.Done():
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
