package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	firstReconnect = 20 * time.Millisecond
	lastReconnect  = 5 * time.Second
	lookupTimeout  = 30 * time.Second
)

// Watch returns once the status of every sandbox is known, and keeps it current until Close.
func (f *Fleet) Watch(ctx context.Context) error {
	defer context.AfterFunc(ctx, f.end)()
	stream, err := f.sync()
	if err != nil {
		return err
	}
	f.background.Go(func() {
		for stream != nil {
			err := f.follow(stream)
			if f.life.Err() == nil {
				f.log.Warn("lost the worker's watch", "error", err)
			}
			stream = f.reconnect()
		}
	})
	return nil
}

func (f *Fleet) reconnect() workerv1.Worker_WatchClient {
	for delay := firstReconnect; ; delay = min(2*delay, lastReconnect) {
		select {
		case <-f.life.Done():
			return nil
		case <-time.After(delay):
		}
		if stream, err := f.sync(); err == nil {
			return stream
		}
	}
}

// list opens a watch and reads it up to the point where it has named every sandbox.
func (f *Fleet) list(ctx context.Context) (workerv1.Worker_WatchClient, map[string]*workerv1.ActorStatus, error) {
	stream, err := f.worker.Watch(ctx, &workerv1.WatchRequest{})
	statuses := map[string]*workerv1.ActorStatus{}
	for err == nil {
		var event *workerv1.WatchEvent
		if event, err = stream.Recv(); event.GetSynced() {
			return stream, statuses, nil
		}
		if status := event.GetStatus(); status != nil {
			statuses[status.GetId()] = status
		}
	}
	return nil, nil, fmt.Errorf("watch the worker: %w", err)
}

// sync replaces what is known. A worker that restarted has lost its Secret values, so every policy is pushed again.
func (f *Fleet) sync() (workerv1.Worker_WatchClient, error) {
	stream, statuses, err := f.list(f.life)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	f.statuses = statuses
	f.epoch++
	members := slices.Collect(maps.Values(f.members))
	for _, m := range members {
		m.acked, m.idleClaimed = 0, 0
	}
	f.mu.Unlock()
	for _, m := range members {
		f.Hooks.Retry(m.revision, 0)
		f.Hooks.Changed(m.owner)
	}
	return stream, nil
}

func (f *Fleet) follow(stream workerv1.Worker_WatchClient) error {
	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		if status := event.GetStatus(); status != nil {
			f.observe(status)
		}
	}
}

func (f *Fleet) observe(status *workerv1.ActorStatus) {
	id, phase := status.GetId(), status.GetPhase()
	f.mu.Lock()
	m := f.members[id]
	limited := status.GetLimitReached().GetMessage() != f.statuses[id].GetLimitReached().GetMessage()
	before := f.statuses[id]
	readiness := phase == workerv1.ActorStatus_RUNNING && (before.GetPhase() != phase || before.GetUnready() || status.GetUnready())
	switch {
	case status.GetSequence() < f.statuses[id].GetSequence():
		m = nil
	case phase == workerv1.ActorStatus_GONE && m == nil:
		delete(f.statuses, id)
	default:
		f.statuses[id] = status
	}
	f.mu.Unlock()
	if m == nil {
		return
	}
	select {
	case m.changed <- struct{}{}:
	default:
	}
	if limited || readiness || status.GetIdle() || phase == workerv1.ActorStatus_FAILED || phase == workerv1.ActorStatus_GONE || m.owner.Kind == v1alpha1.KindAgentSandbox {
		f.Hooks.Changed(m.owner)
	}
}

// Status returns the latest status seen, or nil. It can lag behind the worker.
func (f *Fleet) Status(id string) *workerv1.ActorStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.statuses[id]
}

// IDs returns the ids that have a status.
func (f *Fleet) IDs() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.statuses))
}

// Lookup asks the worker for a status, for decisions that must not rest on a stale one. It is nil if there is none.
func (f *Fleet) Lookup(ctx context.Context, id string) (*workerv1.ActorStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if f.pools != nil {
		return f.pools.Lookup(ctx, id)
	}
	_, statuses, err := f.list(ctx)
	return statuses[id], err
}

// PostponeIdle keeps ClaimIdle false for a while, so that a suspend that fails is not tried in a loop.
func (f *Fleet) PostponeIdle(id string, by time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[id]; m != nil {
		m.idleClaimed, m.idleAfter = 0, time.Now().Add(by)
	}
}

// ClaimIdle is true once for each status that calls a member idle.
func (f *Fleet) ClaimIdle(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	m, status := f.members[id], f.statuses[id]
	if m == nil || !status.GetIdle() || m.idleClaimed == status.GetSequence() || time.Now().Before(m.idleAfter) {
		return false
	}
	m.idleClaimed = status.GetSequence()
	return true
}
