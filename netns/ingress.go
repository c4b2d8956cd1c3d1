package netns

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// A dial holds a thread, and a sandbox can leave it unanswered.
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
	var conn *net.TCPConn
	err := p.Outer.Do(func() (err error) {
		var dialer net.Dialer
		conn, err = dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(SandboxAddr, port))
		return err
	})
	return conn, err
}
