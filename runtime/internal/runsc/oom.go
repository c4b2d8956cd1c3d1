package runsc

import (
	"sync"
	"time"
)

// oomBlame is how long after an out-of-memory kill an exit is put down to it.
const oomBlame = 30 * time.Second

// oomKills is what has been seen of the kernel's count for a sandbox. The kernel may kill gVisor, and so end the sandbox,
// or one of the workload's processes alone.
type oomKills struct {
	mu     sync.Mutex
	count  int64
	seenAt time.Time
}

// OOMKills counts the sandbox's processes that the kernel has killed for lack of memory. It is still known after Destroy.
func (s *Sandbox) OOMKills() int64 {
	memory, file := s.cgroup().memory(), "memory.oom_control"
	if memory.v2 {
		file = "memory.events"
	}
	count := memory.figure(file, "\noom_kill ")
	s.oom.mu.Lock()
	defer s.oom.mu.Unlock()
	if count > s.oom.count {
		s.oom.count, s.oom.seenAt = count, time.Now()
	}
	return s.oom.count
}

// RanOutOfMemory reports whether there has been such a kill lately. One dates from the first call that finds it.
func (s *Sandbox) RanOutOfMemory() bool {
	s.OOMKills()
	s.oom.mu.Lock()
	defer s.oom.mu.Unlock()
	return time.Since(s.oom.seenAt) < oomBlame
}
