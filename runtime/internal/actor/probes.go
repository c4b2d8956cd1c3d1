package actor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/internal/guest"
)

// hookTarget is probeTarget that keeps the hook's connection where the container's probe can use it. Opening one takes
// gVisor as long as answering does. With several containers it would lie open, and could hold up another's hook.
func (s *sandbox) hookTarget(index int) readyz.Target {
	c, target := s.containers[index], s.probeTarget(index)
	if hook := c.AfterRestore.HTTP; hook != nil && c.Readyz != nil && c.Readyz.HTTP != nil && c.Readyz.HTTP.Port == hook.Port && len(s.containers) == 1 {
		target.Keep = func(conn net.Conn) { c.probeConn = conn }
	}
	return target
}

func (s *sandbox) closeProbeConns() {
	for _, c := range s.containers {
		if c.probeConn != nil {
			c.probeConn.Close()
			c.probeConn = nil
		}
	}
}

// localhostCheck is how often a probe that cannot connect looks for a server on localhost.
const localhostCheck = 250 * time.Millisecond

// probeTarget reaches a container whether or not ingress is open.
func (s *sandbox) probeTarget(index int) readyz.Target {
	checked, onLocalhost := time.Now(), false
	return readyz.Target{
		Name: s.containers[index].Name,
		Dial: func(ctx context.Context, port uint16) (net.Conn, error) {
			if c := s.containers[index]; c.probeConn != nil {
				defer func() { c.probeConn = nil }()
				return c.probeConn, nil
			}
			conn, err := s.network.dial(ctx, port)
			if err != nil && !onLocalhost && time.Since(checked) >= localhostCheck {
				local, err := s.dialLocal(ctx, port)
				if checked, onLocalhost = time.Now(), err == nil; onLocalhost {
					local.Close()
				}
			}
			if err != nil && onLocalhost {
				return nil, readyz.ErrLocalhostOnly
			}
			return conn, err
		},
		Exec: func(ctx context.Context, args []string) error { return s.runProbe(ctx, index, args) },
	}
}

// runProbe fails unless a command exits with 0. The end of ctx kills it.
func (s *sandbox) runProbe(ctx context.Context, index int, args []string) error {
	command, err := s.resolve(ctx, index, Command{Args: args, Detached: true, NoInput: true})
	if err != nil {
		return err
	}
	// Nobody is left to kill it in a snapshot, or after this process has died.
	if deadline, limited := ctx.Deadline(); limited {
		command.Timeout = max(time.Until(deadline), 0) + time.Second
	}
	command.Unlisted = true
	s.saving.RLock()
	p, err := s.spawn(ctx, index, command)
	s.saving.RUnlock()
	if err != nil {
		return err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, func() {
		p.Close()
		_ = s.ask(s.inUse, index, func(ctx context.Context, init guest.Client) error { // It may have ended already.
			return init.Signal(ctx, command.ID, guest.Signal{Number: syscall.SIGKILL, Scope: guest.ToGroup})
		})
	})()
	var output tail
	for {
		switch event, err := p.Next(); {
		case err != nil:
			return err
		case event.Exit == nil:
			_, _ = output.Write(event.Output)
		case event.Exit.Code != 0:
			return fmt.Errorf("exit code %d, output %q", event.Exit.Code, output.String())
		default:
			return nil
		}
	}
}

func (s *sandbox) callAfterRestore(ctx context.Context) error {
	for i, c := range s.containers {
		if c.AfterRestore == nil {
			continue
		}
		err := readyz.Call(ctx, readyz.Check{Probe: *c.AfterRestore, Target: s.hookTarget(i)})
		if err != nil && !errors.Is(err, errExited) {
			message := fmt.Sprintf("the afterRestore hook of container %q, %s, failed: %v", c.Name, c.AfterRestore, err)
			return &Failure{Reason: RestoreFailed, Message: message, container: c}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sandbox) readyzChecks() []readyz.Check {
	var checks []readyz.Check
	for i, c := range s.containers {
		if c.Readyz != nil {
			checks = append(checks, readyz.Check{Probe: *c.Readyz, Target: s.probeTarget(i)})
		}
	}
	return checks
}
