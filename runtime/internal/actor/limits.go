package actor

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
)

// Reasons of a LimitReached, in their order of precedence.
const (
	LimitMemory    = "Memory"
	LimitProcesses = "Processes"
	LimitDisk      = "Disk"
	LimitOutput    = "Output"
	LimitGateway   = "Gateway"
)

// LimitReached is the condition of that name. It rests on what the host can see, and never on what the workload says.
type LimitReached struct {
	// Reason is that of the first limit, and Message names them all.
	Reason, Message string
}

const (
	// LimitsInterval is how often Limits should be called.
	LimitsInterval = 5 * time.Second
	// rateLimitShown is how long an output or gateway limit is reported after it was last reached, since traffic comes in bursts.
	rateLimitShown = 30 * time.Second
	// recountAfter is the processor time after which tasks are counted again. An idle sandbox takes minutes to use it.
	recountAfter = 50 * time.Millisecond
	countTimeout = 2 * time.Second
	// fullPercent of a limit counts as all of it, since a workload that keeps trying hovers just below.
	fullPercent = 98
	// largestFolio is how much ext4 may refuse at once, which leaves a full volume that far below its limit.
	largestFolio = 2 << 20
)

// usage is what was last seen of a sandbox.
type usage struct {
	// The actor's operation lock guards these. tasks were counted when the sandbox had used countedAt of processor time.
	tasks      int
	countedAt  time.Duration
	backedUpAt time.Time

	// mu guards the rest.
	mu sync.Mutex
	// filledAt is when each container's disk was last seen full.
	filledAt [maxContainers]time.Time
	// refusedAt is when the gateway last refused the actor because of a limit. refusal is the first cause in that run of
	// refusals, so that a mix of causes does not keep rewriting the status.
	refusal   string
	refusedAt time.Time
}

func (u *usage) observe(r audit.Record) {
	if r.Cause != audit.LimitExceeded {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.refusedAt) >= rateLimitShown {
		u.refusal = r.Detail
	}
	u.refusedAt = time.Now()
}

func full(used, limit int64) bool { return used >= limit/100*fullPercent }

// overlayName is that of the directory, in the sandbox's, for what a container writes.
func overlayName(container int) string { return "files-" + strconv.Itoa(container) }

// Limits says which limits a running actor has reached, or nil. It is not known while the actor is being saved or ended.
// It also undoes what a checkpoint has left behind: a pause, or a memory limit that is too high.
func (a *Actor) Limits() (reached *LimitReached, known bool) {
	if !a.operation.TryLock() {
		return nil, false
	}
	defer a.operation.Unlock()
	if a.status.phase != phaseRunning {
		return nil, false
	}
	if a.unpause(); a.status.phase.final() {
		return nil, false
	}
	if err := a.sandbox.gvisor.ReclaimMemory(); err != nil && a.sandbox.gvisor.Alive() {
		a.logger().Warn("an actor has more memory than its limit", "error", err)
	}
	return a.usage.measure(a.sandbox), true
}

// measuringDisks wraps Options.Output. With no workspace, a container's files go when it exits, which after a failed write may be at once,
// and its error message is then the last chance to measure them. The output itself is not interpreted.
func (a *Actor) measuringDisks(deliver func(Output)) func(Output) {
	return func(output Output) {
		if a.usage.measureDisks(a.sandbox); deliver != nil {
			deliver(output)
		}
	}
}

// measure needs the operation lock.
func (u *usage) measure(s *sandbox) *LimitReached {
	if s.streams.backedUp() {
		u.backedUpAt = time.Now()
	}
	if used := s.gvisor.CPUTime(); used-u.countedAt >= recountAfter || full(int64(u.tasks), maxTasks) {
		var err error
		if u.tasks, err = s.gvisor.UserTasks(countTimeout); err == nil {
			u.countedAt = used
		} else {
			// Endless forks can keep gVisor too busy to answer.
			u.tasks, _ = s.gvisor.HostTasks()
		}
	}
	return u.limitsReached(s, u.tasks, time.Now())
}

// limitsAtExit is Limits for a sandbox that can no longer be asked.
func (u *usage) limitsAtExit(s *sandbox) *LimitReached {
	_, peak := s.gvisor.HostTasks()
	return u.limitsReached(s, max(u.tasks, peak), time.Now().Add(-2*LimitsInterval))
}

// measureDisks notes which containers have filled theirs.
func (u *usage) measureDisks(s *sandbox) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, c := range s.containers {
		if c.Workspace == nil && full(s.gvisor.DiskBytes(overlayName(i)), c.DiskBytes) {
			u.filledAt[i] = time.Now()
		}
	}
}

func (u *usage) limitsReached(s *sandbox, tasks int, filledSince time.Time) *LimitReached {
	u.measureDisks(s)
	var reasons, messages []string
	add := func(reason, message string) { reasons, messages = append(reasons, reason), append(messages, message) }
	if s.gvisor.RanOutOfMemory() {
		add(LimitMemory, s.processKilled())
	}
	if full(int64(tasks), maxTasks) {
		add(LimitProcesses, fmt.Sprintf("the actor reached its limit of %d processes and threads, past which a fork fails", maxTasks))
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, c := range s.containers {
		// The files of a container with no workspace are known only to have been full, or not.
		used := workspace.Usage{Room: c.DiskBytes}
		if s.workspace != nil {
			used, _ = s.workspace.Usage(i) // What cannot be measured is not reported.
		} else if !u.filledAt[i].Before(filledSince) {
			used.Bytes = c.DiskBytes
		}
		if message := diskLimit(used, c.DiskBytes); message != "" {
			add(LimitDisk, fmt.Sprintf("container %q %s", c.Name, message))
		}
	}
	if time.Since(u.backedUpAt) < rateLimitShown {
		add(LimitOutput, "the actor wrote output faster than it may be stored, and was made to wait")
	}
	if time.Since(u.refusedAt) < rateLimitShown {
		add(LimitGateway, "the actor reached a limit of the gateway: "+u.refusal)
	}
	if len(reasons) == 0 {
		return nil
	}
	return &LimitReached{Reason: reasons[0], Message: strings.Join(messages, "; ")}
}

// diskLimit says which limit a container's files are at, if any.
func diskLimit(used workspace.Usage, limit int64) string {
	switch {
	case used.Failed:
		return "has lost writes and may be read-only, since the host's disk failed a write: make room on that, and restart the actor"
	case full(used.Bytes+min(largestFolio, limit/4), limit):
		return fmt.Sprintf("filled its %d MiB of ephemeral-storage, past which a write fails", limit>>20)
	case used.MaxInodes > 0 && full(used.Inodes, used.MaxInodes):
		return fmt.Sprintf("has the %d files and directories that its ephemeral-storage allows, past which it can make none", used.MaxInodes)
	case used.Bytes > 0 && full(used.Bytes, used.Room):
		return "cannot add to its files, since the host's disk is nearly full"
	}
	return ""
}

func (s *sandbox) processKilled() string {
	return fmt.Sprintf("a process was killed, out of memory at the sandbox's limit of %d MiB", s.memoryLimit()>>20)
}
