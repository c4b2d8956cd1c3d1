package actor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

// Command is a process to run beside a container's own, as its user and with its environment.
type Command struct {
	// Container is a name, or empty for the first.
	Container  string
	Args       []string
	Env        []string
	WorkingDir string
	// Terminal gives the process a terminal of this size, whose output all goes to Stdout.
	Terminal *WindowSize
	// Tool, if set, is a static executable on the host. It runs as root, in place of a program from the image.
	Tool *os.File
	// Stdout and Stderr are written from two goroutines. Neither is nil.
	Stdout, Stderr io.Writer
}

// WindowSize is the size of a terminal.
type WindowSize = terminal.Size

// Process is a running Command.
type Process struct {
	process  *runsc.Process
	stdin    *os.File
	terminal bool
	done     chan struct{}
	code     int
	err      error
}

// Exec starts a process in a running actor. Cancelling the context kills it.
func (a *Actor) Exec(ctx context.Context, c Command) (*Process, error) {
	if c.Tool == nil {
		return a.execAsCaller(ctx, c)
	}
	ctx, exited, err := a.tools.admit(ctx)
	if err != nil {
		return nil, err
	}
	p, err := a.execAsCaller(ctx, c)
	if err != nil {
		exited()
		return nil, err
	}
	go func() {
		// A caller who is slow to read the output holds up no checkpoint.
		_, _ = p.process.Wait()
		exited()
	}()
	return p, nil
}

func (a *Actor) execAsCaller(ctx context.Context, c Command) (*Process, error) {
	leave, err := a.ingress.enter()
	if err != nil {
		return nil, err
	}
	index, err := a.sandbox.containerIndex(c.Container)
	var p *Process
	if err == nil {
		p, err = a.sandbox.exec(ctx, index, c)
	}
	if err != nil {
		leave()
		return nil, err
	}
	go func() {
		// A caller who never reads the output does not keep the actor from being idle.
		_, _ = p.process.Wait()
		leave()
	}()
	return p, nil
}

// User returns the user that a container of a running actor runs as.
func (a *Actor) User(container string) (uid, gid uint32, err error) {
	leave, err := a.ingress.enter()
	if err != nil {
		return 0, 0, err
	}
	defer leave()
	index, err := a.sandbox.containerIndex(container)
	if err != nil {
		return 0, 0, err
	}
	user := a.sandbox.containers[index].Spec.Process.User
	return user.UID, user.GID, nil
}

func (c Command) spec(base specs.Process) (specs.Process, error) {
	if len(c.Args) == 0 {
		return base, errors.New("no command was given")
	}
	base.Args, base.Terminal, base.Env = c.Args, c.Terminal != nil, mergeEnv(base.Env, c.Env)
	if base.Terminal {
		base.Env = mergeEnv([]string{"TERM=xterm"}, base.Env)
	}
	if c.WorkingDir != "" {
		base.Cwd = path.Join("/", c.WorkingDir)
	}
	if c.Tool != nil {
		base.User, base.Capabilities, base.Env = specs.User{}, capabilitiesOf(0), []string{defaultPath}
	}
	return base, validateEnv(c.Env)
}

func (s *sandbox) exec(ctx context.Context, index int, c Command) (*Process, error) {
	spec, err := c.spec(*s.containers[index].Spec.Process)
	if err != nil {
		return nil, err
	}
	given, ours, err := openExecStreams(c.Terminal)
	if err != nil {
		return nil, fmt.Errorf("open the process's streams: %w", err)
	}
	killsBefore := s.gvisor.OOMKills()
	s.saving.RLock()
	process, err := s.gvisor.Exec(runsc.Command{Container: index, Process: spec, Stdio: given, Program: c.Tool})
	s.saving.RUnlock()
	closeStdio([]runsc.Stdio{given})
	if err != nil {
		closeStdio([]runsc.Stdio{ours})
		return nil, fmt.Errorf("cannot run %q: %s", c.Args[0], loadError(err.Error()))
	}

	p := &Process{process: process, stdin: ours.In, terminal: spec.Terminal, done: make(chan struct{})}
	var relays sync.WaitGroup
	exited := make(chan struct{})
	relays.Go(func() { relayUntilExit(c.Stdout, ours.Out, exited) })
	if ours.Err != nil {
		relays.Go(func() { relayUntilExit(c.Stderr, ours.Err, exited) })
	}
	go func() {
		defer context.AfterFunc(ctx, process.Kill)()
		if p.code, p.err = process.Wait(); p.err != nil {
			p.err = fmt.Errorf("the actor was suspended or ended while %q ran", c.Args[0])
			if s.endedOutOfMemory() {
				p.err = fmt.Errorf("the actor ran out of memory at its limit of %d MiB while %q ran", s.memoryLimit()>>20, c.Args[0])
			}
		} else if p.code != 0 && errors.Is(context.Cause(ctx), errToolEnded) {
			p.err = errToolEnded
		}
		close(exited)
		relays.Wait()
		// The process may be the one that was killed, or its parent, and the code alone does not say why.
		if p.err == nil && p.code != 0 && s.gvisor.OOMKills() > killsBefore {
			_, _ = fmt.Fprintln(c.Stderr, "sluice:", s.processKilled()) // A caller who has gone needs no reason.
		}
		ours.In.Close()
		close(p.done)
	}()
	return p, nil
}

// endedOutOfMemory is for after a call to the sandbox has failed.
func (s *sandbox) endedOutOfMemory() bool {
	select {
	case <-s.gvisor.Exited():
		return s.gvisor.Exit().OutOfMemory
	case <-time.After(exitGrace):
		return s.gvisor.RanOutOfMemory()
	}
}

// Write sends standard input.
func (p *Process) Write(data []byte) (int, error) { return p.stdin.Write(data) }

// CloseStdin ends standard input. A terminal has no end, and gets the character that stands for one.
func (p *Process) CloseStdin() error {
	if p.terminal {
		_, err := p.stdin.Write([]byte{terminal.EndOfInput})
		return err
	}
	return p.stdin.Close()
}

// Resize changes the size of the process's terminal, if it has one.
func (p *Process) Resize(size WindowSize) error {
	if !p.terminal {
		return nil
	}
	return terminal.Resize(p.stdin, size)
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) error { return p.process.Signal(signal) }

// Wait returns the exit code, once the process's output has been delivered.
func (p *Process) Wait() (int, error) {
	<-p.done
	return p.code, p.err
}
