package runsc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/crash"
)

// pauseMark exists from before a Pause until after its Resume, so that another process knows to look.
func (s *Sandbox) pauseMark() string { return filepath.Join(s.dir, "paused") }

// Pause stops every process in the sandbox. Its clocks go on.
func (s *Sandbox) Pause() error {
	if err := os.WriteFile(s.pauseMark(), nil, 0o600); err != nil {
		return err
	}
	crash.At(crash.PauseMarked)
	defer crash.At(crash.Paused)
	s.pausedAt, s.resumedAt = time.Now(), time.Time{}
	return order(s, s.Timeout(), "Pause", struct{}{})
}

// Resume undoes Pause or PauseToSave. gVisor counts pauses, and one Resume too many ends it.
func (s *Sandbox) Resume() error {
	if err := s.restoreMemoryLimit(); err != nil {
		return err
	}
	if err := order(s, s.Timeout(), "Resume", struct{}{}); err != nil {
		return err
	}
	s.resumedAt = time.Now()
	crash.At(crash.Resumed)
	return os.Remove(s.pauseMark())
}

// LastPause is how long the latest Pause lasted, or has lasted so far. It must not be called during a Pause or a Resume.
func (s *Sandbox) LastPause() time.Duration { return cmp.Or(s.resumedAt, time.Now()).Sub(s.pausedAt) }

// MayBePaused is false where no Pause has been begun, by any process, since the last Resume.
func (s *Sandbox) MayBePaused() bool {
	_, err := os.Stat(s.pauseMark())
	return !errors.Is(err, os.ErrNotExist)
}

// Recover lets a sandbox run after a Pause or a Checkpoint whose outcome is not known, as after its caller's death or
// time-out. It fails with ErrHung if the sandbox does not answer.
func (s *Sandbox) Recover() error {
	err := s.recoverOnce()
	// What failed the checkpoint, such as a lack of descriptors, may fail this too for a moment.
	for tries := 0; err != nil && !errors.Is(err, ErrHung) && s.Alive() && tries < 20; tries++ {
		time.Sleep(100 * time.Millisecond)
		err = s.recoverOnce()
	}
	return err
}

func (s *Sandbox) recoverOnce() error {
	paused, err := s.awaitOrders()
	if err == nil {
		err = s.restoreCPULimit()
	}
	switch {
	case err != nil || !s.MayBePaused():
		return err
	case paused:
		return s.Resume()
	}
	return os.Remove(s.pauseMark())
}

// unfinishedOrder matches the stack of a request that changes whether the sandbox is paused.
var unfinishedOrder = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\(\*containerManager\)\.(Pause|Resume|Checkpoint)\(`)
})

// awaitOrders waits for the requests that gVisor carries on with after their caller has gone, and says whether they
// left it paused. gVisor has no call that tells, but its stacks do.
func (s *Sandbox) awaitOrders() (paused bool, err error) {
	deadline := time.Now().Add(s.imageDeadline())
	waits := backoff.Policy{First: 10 * time.Millisecond, Max: time.Second}.Start()
	for time.Now().Before(deadline) {
		stacks, err := ask[string](s, s.Timeout(), "debug.Stacks", struct{}{})
		if err != nil {
			return false, err
		}
		if !unfinishedOrder().MatchString(stacks) {
			// A signal or a debugger stops a task in the same place, but a pause stops them all.
			tasks := strings.Count(stacks, "kernel.(*Task).run(")
			return tasks > 0 && strings.Count(stacks, "kernel.(*Task).doStop(") == tasks, nil
		}
		time.Sleep(waits.NextBackOff())
	}
	return false, fmt.Errorf("%w about a pause or a checkpoint within %s", ErrHung, s.imageDeadline())
}
