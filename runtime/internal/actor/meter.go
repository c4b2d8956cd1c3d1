package actor

import (
	"sync"
	"time"
)

// Usage is what an actor has used, by the host's count.
type Usage struct {
	// CPU includes gVisor's own.
	CPU     time.Duration `json:"cpu,omitempty"`
	Running time.Duration `json:"running,omitempty"`
	// WorkspaceBytes is what its own files take now.
	WorkspaceBytes int64 `json:"-"`
}

// meterStart is when an actor took its sandbox, and what that had used by then.
type meterStart struct {
	Time time.Time     `json:"time"`
	CPU  time.Duration `json:"cpu,omitempty"`
}

// meter counts for one sandbox. Its lock keeps a reading apart from the teardown.
type meter struct {
	mu    sync.Mutex
	start meterStart
	// sandbox is nil unless the meter runs, and last is the reading otherwise.
	sandbox *sandbox
	last    Usage
}

func (m *meter) begin(s *sandbox, start meterStart) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sandbox, m.start = s, start
}

// read takes the last reading if final is set.
func (m *meter) read(final bool) Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sandbox
	if s == nil {
		return m.last
	}
	m.last = Usage{CPU: max(s.gvisor.CPUTime()-m.start.CPU, m.last.CPU), Running: max(time.Since(m.start.Time), m.last.Running)}
	for i := 0; s.workspace != nil && i < len(s.containers); i++ {
		used, _ := s.workspace.Usage(i) // What cannot be measured is not counted.
		m.last.WorkspaceBytes += used.Bytes
	}
	if final {
		m.sandbox = nil
	}
	return m.last
}

// Usage adds this sandbox's to that of the Tenancy. It stops growing when the actor ends.
func (a *Actor) Usage() Usage {
	usage := a.meter.read(false)
	if t := a.opts.Tenancy; t != nil {
		usage.CPU, usage.Running = usage.CPU+t.Usage.CPU, usage.Running+t.Usage.Running
	}
	return usage
}
