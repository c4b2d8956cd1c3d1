package actor

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/sluice-dev/sluice/readyz"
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

// probeTarget reaches a container whether or not ingress is open.
func (s *sandbox) probeTarget(index int) readyz.Target {
	return readyz.Target{
		Name: s.containers[index].Name,
		Dial: func(ctx context.Context, port uint16) (net.Conn, error) {
			if c := s.containers[index]; c.probeConn != nil {
				defer func() { c.probeConn = nil }()
				return c.probeConn, nil
			}
			return s.network.dial(ctx, port)
		},
		Exec: func(ctx context.Context, command []string) error {
			var output tail
			p, err := s.exec(ctx, index, Command{Args: command, Stdout: &output, Stderr: &output})
			if err != nil {
				return err
			}
			_ = p.CloseStdin() // The process may have ended already.
			code, err := p.Wait()
			if err == nil && code != 0 {
				err = fmt.Errorf("exit code %d, output %q", code, output.String())
			}
			return err
		},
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
