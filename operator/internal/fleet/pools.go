package fleet

import (
	"context"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Pools is many workers behind the fleet's client.
type Pools interface {
	// Lookup is Fleet.Lookup.
	Lookup(ctx context.Context, id string) (*workerv1.ActorStatus, error)
	// WorkerOf names the worker of a sandbox that has been placed.
	WorkerOf(id string) string
}

// Use takes the place of Watch for many workers, whose statuses then arrive through observe.
func (f *Fleet) Use(pools Pools) (observe func(*workerv1.ActorStatus)) {
	f.pools = pools
	return f.observe
}

// Recheck has one member's policy pushed again and its owner reconciled, as a broken watch does for all of them.
func (f *Fleet) Recheck(id string) {
	f.mu.Lock()
	m := f.members[id]
	if m != nil {
		m.acked, m.idleClaimed = 0, 0
	}
	f.mu.Unlock()
	if m != nil {
		f.Hooks.Retry(m.revision, 0)
		f.Hooks.Changed(m.owner)
	}
}

// workerOf must be called without the lock, which the pools take while they hold theirs.
func (f *Fleet) workerOf(id string) string {
	if f.pools == nil {
		return ""
	}
	return f.pools.WorkerOf(id)
}
