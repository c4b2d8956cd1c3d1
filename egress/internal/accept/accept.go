// Package accept owns the loop that keeps a listener alive through passing faults, such as a shortage of descriptors.
package accept

import (
	"context"
	"errors"
	"net"
	"time"
)

const pause = 20 * time.Millisecond

// Loop calls handle with each connection, in turn, until the listener is closed.
func Loop(ctx context.Context, l net.Listener, handle func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err == nil {
			handle(conn)
		} else if !Retry(ctx, err) {
			return
		}
	}
}

// Retry reports whether a socket is worth reading again after err, and pauses first if so.
func Retry(ctx context.Context, err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
