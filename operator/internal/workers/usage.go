package workers

import (
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Usage returns the latest total that a worker has given for an actor, in a status or an answer, or nil.
func (s *Set) Usage(id string) *workerv1.Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usage[id]
}

// noteUsage needs the lock. used may be nil.
func (s *Set) noteUsage(id string, used *workerv1.Usage) {
	if workerid.IsActor(id) && used.GetRunning().AsDuration() > s.usage[id].GetRunning().AsDuration() {
		s.usage[id] = used
	}
}
