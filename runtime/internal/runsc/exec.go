package runsc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Command is a process to run in a started container.
type Command struct {
	Container int
	// Process asks for a terminal where the streams are the replica side of one.
	Process specs.Process
	Stdio   Stdio
	// Program, if set, is a static executable on the host, run in place of one from the image.
	Program *os.File
}

// Process is a running Command.
type Process struct {
	sandbox   *Sandbox
	container int
	// pid is the number inside the sandbox, and also that of its process group.
	pid int32
	// abandon kills runsc, which does not end the process.
	abandon func()
	done    chan struct{}
	code    int
	err     error
}

// execMark is in the environment of what Exec starts, so that a descendant in a session of its own is still known.
const execMark = "SLUICE_EXEC=1"

// Exec starts a process. It does not survive a restore, and neither do its descendants.
func (s *Sandbox) Exec(c Command) (*Process, error) {
	specFile, pidFile := s.scratchFile("json"), s.scratchFile("pid")
	defer os.Remove(specFile)
	defer os.Remove(pidFile)
	c.Process.Env = append(slices.Clone(c.Process.Env), execMark)
	spec, err := json.Marshal(c.Process)
	if err == nil {
		err = os.WriteFile(specFile, spec, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("write the process's spec: %w", err)
	}

	args := []string{"exec", "--process=" + specFile, "--internal-pid-file=" + pidFile}
	if c.Program != nil {
		args = append(args, "--exec-fd=3")
	}
	ctx, abandon := context.WithCancel(context.Background())
	call := s.invoke(ctx, c.Stdio, append(args, s.containerID(c.Container))...)
	if c.Program != nil {
		call.ExtraFiles = []*os.File{c.Program}
	}
	// As its controlling terminal, it sends runsc Ctrl-C and resizes, which runsc passes to the foreground group.
	call.SysProcAttr.Setctty = c.Process.Terminal
	if err := call.Start(); err != nil {
		abandon()
		return nil, fmt.Errorf("runsc exec: %w", err)
	}
	p := &Process{sandbox: s, container: c.Container, abandon: abandon, done: make(chan struct{})}
	go p.wait(call)
	if err := p.awaitPID(pidFile); err != nil {
		p.abandon()
		<-p.done
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.execGroups = append(s.execGroups, p.pid)
	s.execGroups = s.execGroups[max(0, len(s.execGroups)-maxExecGroups):]
	return p, nil
}

// maxExecGroups bounds how many past commands ExecProcesses looks for.
const maxExecGroups = 1024

func (p *Process) wait(call invocation) {
	defer close(p.done)
	defer p.abandon()
	err := call.Wait()
	reported := call.finish()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		p.code, p.err = exitCode(exit.Sys().(syscall.WaitStatus)), reported
		return
	}
	p.err = err
}

// awaitPID waits for the file that runsc writes once the process exists, which is its only sign of that.
func (p *Process) awaitPID(pidFile string) error {
	deadline := time.After(p.sandbox.callDeadline())
	for ended := false; ; {
		if pids := readPIDs(pidFile); len(pids) == 1 {
			p.pid = int32(pids[0])
			return nil
		}
		if ended {
			if p.err != nil {
				return p.err
			}
			return fmt.Errorf("runsc exec exited with code %d", p.code)
		}
		select {
		case <-p.done:
			ended = true
		case <-deadline:
			return fmt.Errorf("runsc was killed after hanging for %s", p.sandbox.callDeadline())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Wait returns the exit code, which is 128 plus the signal's number where a signal ended the process.
func (p *Process) Wait() (int, error) {
	<-p.done
	return p.code, p.err
}

// Signal sends a signal to the process. Those that a terminal sends go to its whole group, as they would from one: a
// shell takes no notice of an interrupt until the command that it waits for has ended.
func (p *Process) Signal(signal syscall.Signal) error {
	mode := toProcess
	if signal == syscall.SIGINT || signal == syscall.SIGQUIT || signal == syscall.SIGHUP {
		mode = toGroup
	}
	return p.sandbox.signal(p.container, p.pid, signal, mode)
}

// Kill ends the process and its group, unless the process has already ended.
func (p *Process) Kill() {
	select {
	case <-p.done:
	default:
		// runsc would wait for ever on a sandbox that hangs. Otherwise this fails only where the process has just ended.
		if p.sandbox.signal(p.container, p.pid, syscall.SIGKILL, toGroup) != nil {
			time.AfterFunc(p.sandbox.callDeadline(), p.abandon)
		}
	}
}

// ExecProcesses counts the running processes that came from Exec, those left in the background included. gVisor does
// not show which they are, so one that has left its group, its parent and its environment behind is missed.
func (s *Sandbox) ExecProcesses(ctx context.Context) (int, error) {
	s.mu.Lock()
	groups := slices.Clone(s.execGroups)
	s.mu.Unlock()
	if len(groups) == 0 && !s.attached {
		return 0, nil
	}
	processes, err := s.liveProcesses(ctx)
	if err != nil {
		return 0, err
	}
	// In order of process number, a parent comes before its children.
	slices.SortFunc(processes, func(a, b guestProcess) int { return cmp.Compare(a.Status.PID, b.Status.PID) })
	fromExec := map[int32]bool{}
	for _, p := range processes {
		if fromExec[p.Status.PPID] || slices.Contains(groups, p.Stat.PGID) || slices.Contains(p.Env, execMark) {
			fromExec[p.Status.PID] = true
		}
	}
	return len(fromExec), nil
}
