package router

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// drainTimeout is how long a suspend waits for requests. Streams that outlast it are cut.
const drainTimeout = 2 * time.Second

// inFlight counts the requests that each actor is serving.
type inFlight struct {
	mu     sync.Mutex
	actors map[types.UID]*load
}

type load struct {
	requests int
	// drained is closed when requests falls to zero.
	drained chan struct{}
}

// of returns nil for an actor that has no request.
func (f *inFlight) of(actor types.UID) *load {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.actors[actor]
}

func (f *inFlight) enter(actor types.UID) (leave func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := f.actors[actor]
	if l == nil {
		l = &load{drained: make(chan struct{})}
		f.actors[actor] = l
	}
	l.requests++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if l.requests--; l.requests == 0 {
			close(l.drained)
			delete(f.actors, actor)
		}
	}
}

// Observe has the connections to an actor that is being suspended closed as soon as they are free, for a router that
// runs apart from the operator. It does not block.
func (r *Router) Observe(change store.Change) {
	if actor, ok := change.New.(*v1alpha1.Actor); ok && actor.Status.Phase == v1alpha1.ActorSuspending {
		go r.Drain(context.Background(), actor.UID)
	}
}

// Drain waits briefly for the requests that an actor is serving. Its phase must already keep new ones away.
func (r *Router) Drain(ctx context.Context, actor types.UID) {
	if l := r.inFlight.of(actor); l != nil {
		select {
		case <-l.drained:
		case <-ctx.Done():
		case <-time.After(drainTimeout):
		}
	}
	// A connection in the snapshot would come back with no peer.
	r.proxy.pools.closeIdle(actor)
}
