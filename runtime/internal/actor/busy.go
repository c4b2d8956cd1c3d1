package actor

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/runtime/internal/guest"
)

const (
	// Processes are busy once they use one part in busyShare of a processor, and at least leastBusy, which is two of gVisor's ticks.
	busyShare = 20
	leastBusy = 20 * time.Millisecond
	// A sandbox that uses less than one part in quietShare is not asked, since that would wake it.
	quietShare = 200

	shortestSample = 100 * time.Millisecond
	sampleTimeout  = 2 * time.Second
)

// sample is one look at the processes from Exec.
type sample struct {
	at time.Time
	// sandboxCPU is the whole sandbox's, by the host's count.
	sandboxCPU time.Duration
	guest.Activity
}

// busyBetween also counts a process that was runnable both times, since a low limit or a crowded machine may leave it little.
func busyBetween(before, now sample) bool {
	// The guest's count may be from long before, and falls when a process ends.
	used := min((now.CPU - before.CPU).Abs(), now.sandboxCPU-before.sandboxCPU)
	return used >= max(now.at.Sub(before.at)/busyShare, leastBusy) || before.Runnable && now.Runnable
}

// busyness follows whether the processes from Exec are using the processor.
type busyness struct {
	mu   sync.Mutex
	last sample
	busy bool
}

// check gives its last answer again if that is recent, or while the sandbox is being saved.
func (b *busyness) check(s *sandbox) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !s.hasInit() || time.Since(b.last.at) < shortestSample || !s.saving.TryRLock() {
		return b.busy
	}
	defer s.saving.RUnlock()
	before, now := b.last, sample{at: time.Now(), sandboxCPU: s.gvisor.CPUTime(), Activity: guest.Activity{CPU: b.last.CPU}}
	var err error
	if before.at.IsZero() || now.sandboxCPU-before.sandboxCPU >= now.at.Sub(before.at)/quietShare {
		now.Activity, err = s.activity()
	}
	// A sandbox that uses the processor and does not answer is too busy to.
	b.last, b.busy = now, err != nil || !before.at.IsZero() && busyBetween(before, now)
	return b.busy
}

func (s *sandbox) activity() (sum guest.Activity, err error) {
	ctx, cancel := context.WithTimeout(s.inUse, sampleTimeout)
	defer cancel()
	for i := 0; i < len(s.containers) && err == nil; i++ {
		err = s.ask(ctx, i, func(ctx context.Context, init guest.Client) error {
			one, err := init.Activity(ctx)
			sum.CPU, sum.Runnable = sum.CPU+one.CPU, sum.Runnable || one.Runnable
			return err
		})
	}
	return sum, err
}
