package netns

import (
	"context"
	"net"
	"net/netip"
)

// Dial connects to a TCP port of the sandbox.
func (p *Pair) Dial(ctx context.Context, port uint16) (*net.TCPConn, error) {
	var conn *net.TCPConn
	err := p.Outer.Do(func() (err error) {
		var dialer net.Dialer
		conn, err = dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(SandboxAddr, port))
		return err
	})
	return conn, err
}
