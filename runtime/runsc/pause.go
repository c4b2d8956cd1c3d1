package runsc

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// pauseMark exists from before a Pause until after its Resume, so that another process knows to look.
func (s *Sandbox) pauseMark() string { return filepath.Join(s.dir, "paused") }

// Pause stops every process in the sandbox. Its clocks go on.
func (s *Sandbox) Pause() error {
	if err := os.WriteFile(s.pauseMark(), nil, 0o600); err != nil {
		return err
	}
	return order(s, s.callDeadline(), "Pause", struct{}{})
}

// Resume undoes Pause. gVisor counts the two, and one Resume too many ends it.
func (s *Sandbox) Resume() error {
	if err := order(s, s.callDeadline(), "Resume", struct{}{}); err != nil {
		return err
	}
	return os.Remove(s.pauseMark())
}

// Unpause is Resume where it is not known whether a Pause took effect, as after its caller's death or time-out.
func (s *Sandbox) Unpause() error {
	if _, err := os.Stat(s.pauseMark()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	// gVisor has no call that tells, but a paused task's stack does.
	ctx, cancel := context.WithTimeout(context.Background(), s.callDeadline())
	defer cancel()
	stacks, err := call[string](ctx, s, "debug.Stacks", struct{}{})
	switch {
	case err != nil:
		return err
	case strings.Contains(stacks, "kernel.(*Task).doStop("):
		return s.Resume()
	}
	return os.Remove(s.pauseMark())
}
