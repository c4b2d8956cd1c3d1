package runsc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	// ExecMark is in the environment of a process from a user's exec, so that ExecProcesses knows its descendants.
	ExecMark = "SLUICE_EXEC=1"
	// launchMark is in that of a process from Launch.
	launchMark = "SLUICE_LAUNCHED=1"
)

// Launch starts a process with no streams in a started container, and does not wait for its end. It does not survive a
// restore, and neither do its descendants.
func (s *Sandbox) Launch(container int, process specs.Process) error {
	specFile, pidFile := s.scratchFile("json"), s.scratchFile("pid")
	defer os.Remove(specFile)
	defer os.Remove(pidFile)
	process.Env, process.Terminal = []string{launchMark}, false
	spec, err := json.Marshal(process)
	if err == nil {
		err = os.WriteFile(specFile, spec, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the process's spec: %w", err)
	}

	// runsc would wait for the process. Killing runsc does not end that.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- s.runUntil(ctx, s.Timeout(), Stdio{}, "exec", "--process="+specFile, "--internal-pid-file="+pidFile, s.containerID(container))
	}()
	// The file is runsc's only sign that the process exists.
	for len(readPIDs(pidFile)) == 0 {
		select {
		case err := <-ended:
			return cmp.Or(err, errors.New("the process ended at once"))
		case <-time.After(2 * time.Millisecond):
		}
	}
	stop()
	<-ended //nolint:errcheck // That is the error of the kill.
	return nil
}

// ExecProcesses counts the running processes that have ExecMark, or descend from one that has or from one of Launch.
func (s *Sandbox) ExecProcesses(ctx context.Context) (count int, err error) {
	processes, err := s.liveProcesses(ctx)
	// In order of process number, a parent comes before its children.
	slices.SortFunc(processes, func(a, b guestProcess) int { return cmp.Compare(a.Status.PID, b.Status.PID) })
	marked := map[int32]bool{}
	for _, p := range processes {
		if slices.Contains(p.Env, launchMark) {
			marked[p.Status.PID] = true
		} else if marked[p.Status.PPID] || slices.Contains(p.Env, ExecMark) {
			marked[p.Status.PID] = true
			count++
		}
	}
	return count, err
}
