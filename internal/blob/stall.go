package blob

import (
	"context"
	"net"
	"time"
)

// stallDialer makes connections that fail once no byte has moved in either direction for the timeout. A deadline on the
// whole request could not tell a large blob from a store that hangs, and an actor is paused while its snapshot is uploaded.
func stallDialer(timeout time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &stallConn{conn, timeout}, nil
	}
}

type stallConn struct {
	net.Conn
	timeout time.Duration
}

func (c *stallConn) Read(data []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(data)
}

func (c *stallConn) Write(data []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
