package actor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/internal/guest"
	"github.com/sluice-dev/sluice/snapshot"
)

const (
	initFile = "init"
	initPath = guestDir + "/" + initFile
	// firstInitPort is where the first container's init listens. Each further container has the next port.
	firstInitPort = 1014
	// initTasks is how far the init may go past maxTasks, so that a command can still end what has used those up.
	initTasks = 64

	// initKeepAlive is well within the five days for which the kernel remembers a silent connection.
	initKeepAlive = 10 * time.Minute
	// stoppedAfter is how long an init may be silent before it is taken to have been stopped by a signal.
	stoppedAfter = time.Second
)

var (
	dialInitBackoff = backoff.Policy{First: time.Millisecond, Max: 50 * time.Millisecond}
	watchBackoff    = backoff.Policy{First: 10 * time.Millisecond, Max: 5 * time.Second}

	// ErrInitSilent is the error of a request that met its deadline.
	ErrInitSilent = errors.New("the actor's init does not answer: the actor may be overloaded, or else needs a restart")
)

func (s *sandbox) isInitPort(port uint16) bool {
	return port >= firstInitPort && int(port) < firstInitPort+len(s.containers)
}

// hasInit is false for a sandbox that the first release booted.
func (s *sandbox) hasInit() bool { return s.containers[0].Init != nil }

// initProcess keeps the workload's variables, which programs look for in /proc/1/environ.
func initProcess(index int, workload specs.Process) *specs.Process {
	p := workload
	p.Args = append([]string{initPath}, guest.Arguments(netip.AddrPortFrom(netns.SandboxAddr, uint16(firstInitPort+index)), netns.GatewayAddr)...)
	p.Cwd, p.User, p.Capabilities, p.Rlimits = "/", specs.User{}, capabilitiesOf(0), rlimits(maxTasks+initTasks)
	return &p
}

func initProgram() (snapshot.AddedFile, error) {
	program, err := guest.Program()
	return snapshot.AddedFile{Path: initPath, Content: program, Executable: true}, err
}

func isInitProgram(file snapshot.AddedFile) bool { return file.Path == initPath }

// addInit gives containers that are about to boot this build's init.
func (s *sandbox) addInit() error {
	program, err := initProgram()
	if err != nil {
		return err
	}
	for i, c := range s.containers {
		c.Init = initProcess(i, *c.Spec.Process)
	}
	first := s.containers[0]
	first.Added = append(slices.DeleteFunc(slices.Clone(first.Added), isInitProgram), program)
	return addFile(s.dir.runtime(sourceGuest), initFile, program)
}

// checkGoldenInit refuses a golden snapshot whose clones would not have this build's init.
func checkGoldenInit(m *snapshot.Manifest) error {
	want, err := initProgram()
	same := func(file snapshot.AddedFile) bool {
		return isInitProgram(file) && bytes.Equal(file.Content, want.Content)
	}
	if err == nil && !slices.ContainsFunc(m.Containers[0].Added, same) {
		return fmt.Errorf("%w: its clones would not have this release's init", snapshot.ErrOutdated)
	}
	return err
}

// provideInit puts the program in a sandbox that booted without it. A snapshot of that sandbox may map it, so every restore
// needs it too.
func (s *sandbox) provideInit() error {
	if _, err := os.Stat(s.dir.runtime(sourceGuest, initFile)); err == nil {
		return nil
	}
	program, err := initProgram()
	if err != nil {
		return err
	}
	return addFile(s.dir.runtime(sourceGuest), initFile, program)
}

// lendInit runs an init beside the workload of a container that booted without one, unless one runs there. gVisor kills it and
// its children at a restore.
func (s *sandbox) lendInit(ctx context.Context, index int) (*net.TCPConn, error) {
	s.lending.Lock()
	defer s.lending.Unlock()
	conn, err := s.network.Dial(ctx, uint16(firstInitPort+index))
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return conn, err
	}
	process := initProcess(index, *s.containers[index].Spec.Process)
	if err = s.provideInit(); err == nil {
		err = s.gvisor.Launch(index, *process)
	}
	if err != nil {
		return nil, fmt.Errorf("start an init in the actor: %w", err)
	}
	return s.awaitInit(ctx, index)
}

func (s *sandbox) awaitInit(ctx context.Context, index int) (conn *net.TCPConn, err error) {
	if dialInitBackoff.Retry(ctx, func() error {
		conn, err = s.network.Dial(ctx, uint16(firstInitPort+index))
		return err
	}) != nil {
		return nil, context.Cause(ctx)
	}
	return conn, nil
}

// initConn is closed when this process's use of its sandbox ends, since a killed sandbox sends no reset.
type initConn struct {
	*net.TCPConn
	unbind func() bool
}

func (c initConn) Close() error {
	c.unbind()
	return c.TCPConn.Close()
}

// initOf returns the client of a container's init.
func (s *sandbox) initOf(index int) guest.Client {
	dial := s.awaitInit
	if !s.hasInit() {
		dial = s.lendInit
	}
	return guest.Client{Dial: func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx, index)
		if errors.Is(err, errExited) {
			return nil, fmt.Errorf("%w: %w", ErrNotRunning, err)
		} else if err != nil {
			return nil, err
		}
		// These fail only where the connection has ended already. With no linger, it does not outlive its namespace's pin.
		_, _ = conn.SetLinger(0), conn.SetKeepAlivePeriod(initKeepAlive)
		return initConn{conn, context.AfterFunc(s.inUse, func() { conn.Close() })}, nil
	}}
}

// ask makes a request of a container's init, within the time that gVisor has for a call.
func (s *sandbox) ask(ctx context.Context, index int, request func(context.Context, guest.Client) error) error {
	ctx, stop := s.untilExit(ctx)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, s.gvisor.Timeout(), ErrInitSilent)
	defer cancel()
	if s.hasInit() {
		defer time.AfterFunc(stoppedAfter, func() { _ = s.gvisor.Signal(index, syscall.SIGCONT) }).Stop() // The request reports a failure.
	}
	return request(ctx, s.initOf(index))
}

// startWorkloads has each init of a sandbox that has just booted run its container's command.
func (s *sandbox) startWorkloads(ctx context.Context) error {
	for i, c := range s.containers {
		command := commandOf(*c.Spec.Process)
		command.ID, command.NoInput = guest.WorkloadID, s.streams.read[i].In == nil && !c.Spec.Process.Terminal
		if c.Spec.Process.Terminal {
			command.Terminal = &WindowSize{}
		}
		err := s.ask(ctx, i, func(ctx context.Context, init guest.Client) error {
			p, err := init.Spawn(ctx, command)
			if err == nil {
				p.Close()
			}
			return err
		})
		if refusal, refused := errors.AsType[*guest.Refusal](err); refused {
			return &Failure{Reason: ContainerExited, Message: fmt.Sprintf(
				"container %q cannot run its command: %s; check the command and the image", c.Name, whyNotRun(command, refusal))}
		}
		if err != nil {
			return s.launchFailure(SandboxFailed, fmt.Errorf("container %q did not start: %w", c.Name, err))
		}
	}
	return nil
}

// disown frees restored processes from waiting for callers who are not waiting for them. Without it they would only be slower.
func (s *sandbox) disown(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stoppedAfter)
	defer cancel()
	for i := range s.containers {
		_ = s.ask(ctx, i, func(ctx context.Context, init guest.Client) error { return init.Disown(ctx) })
	}
}

// watchWorkloads ends the sandbox when a container's command exits. The init outlives that command, so that its exit code
// and its last output wait for a daemon.
func (s *sandbox) watchWorkloads() {
	if !s.hasInit() || s.rescue {
		return
	}
	for i := range s.containers {
		go watchBackoff.Retry(s.inUse, func() error { //nolint:errcheck // It fails only once the sandbox is no longer in use.
			p, err := s.initOf(i).Attach(s.inUse, guest.WorkloadID, 0, false)
			if err != nil {
				return err
			}
			defer p.Close()
			event, err := p.Next()
			if err != nil || event.Exit == nil {
				return guest.ErrLost
			}
			s.gvisor.ReportExit(i, event.Exit.Code)
			return nil
		})
	}
}
