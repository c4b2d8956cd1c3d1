package workers

import (
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// NewSnapshot returns an unused name for a snapshot of the sandbox with this id. An upgrade drains workers that do not
// encrypt, and their snapshots need names under which the new workers accept that.
func (s *Set) NewSnapshot(id string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workerOf(id).newSnapshot()
}

// NewSnapshotOn is NewSnapshot for a sandbox that has no placement, on one of Clients.
func (s *Set) NewSnapshotOn(client workerv1.WorkerClient) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.workers {
		if w.Client == client {
			return w.newSnapshot()
		}
	}
	return workerid.NewSnapshot()
}

// newSnapshot may be called on nil.
func (w *worker) newSnapshot() string {
	if w != nil && w.WritesPlain {
		return workerid.NewPlainSnapshot()
	}
	return workerid.NewSnapshot()
}
