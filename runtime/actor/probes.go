package actor

import (
	"context"
	"fmt"
	"net"

	"github.com/sluice-dev/sluice/readyz"
)

// hookTarget is probeTarget that keeps the hook's connection where the container's probe can use it. Opening one takes
// gVisor as long as answering does. With several containers it would lie open, and could hold up another's hook.
func (a *Actor) hookTarget(index int) readyz.Target {
	c, target := a.containers[index], a.probeTarget(index)
	if hook := c.AfterRestore.HTTP; hook != nil && c.Readyz != nil && c.Readyz.HTTP != nil && c.Readyz.HTTP.Port == hook.Port && len(a.containers) == 1 {
		target.Keep = func(conn net.Conn) { c.probeConn = conn }
	}
	return target
}

func (a *Actor) closeProbeConns() {
	for _, c := range a.containers {
		if c.probeConn != nil {
			c.probeConn.Close()
			c.probeConn = nil
		}
	}
}

// probeTarget reaches a container whether or not ingress is open.
func (a *Actor) probeTarget(index int) readyz.Target {
	return readyz.Target{
		Name: a.containers[index].Name,
		Dial: func(ctx context.Context, port uint16) (net.Conn, error) {
			if c := a.containers[index]; c.probeConn != nil {
				defer func() { c.probeConn = nil }()
				return c.probeConn, nil
			}
			return a.dial(ctx, port)
		},
		Exec: func(ctx context.Context, command []string) error {
			var output tail
			p, err := a.exec(ctx, index, Command{Args: command, Stdout: &output, Stderr: &output})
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
