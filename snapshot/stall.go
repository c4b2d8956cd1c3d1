package snapshot

import (
	"context"
	"net"
	"time"
)

// impatientDialer makes connections that fail once no byte has moved either way for a while. A deadline on the whole
// request could not tell a large snapshot from a store that hangs, and an actor is paused while its own is uploaded.
func impatientDialer(patience time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &impatientConn{conn, patience}, nil
	}
}

type impatientConn struct {
	net.Conn
	patience time.Duration
}

func (c *impatientConn) Read(data []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(data)
}

func (c *impatientConn) Write(data []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
