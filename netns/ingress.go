package netns

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// A sandbox can leave a dial unanswered.
const (
	maxDials    = 32
	dialTimeout = 10 * time.Second
)

// Dial connects to a TCP port of the sandbox.
func (p *Pair) Dial(ctx context.Context, port uint16) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	select {
	case p.dials <- struct{}{}:
		defer func() { <-p.dials }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := p.Outer.DialContext(ctx, "tcp4", netip.AddrPortFrom(SandboxAddr, port).String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}
