package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// GatewayPort is where the sandbox's TCP connections are redirected.
	GatewayPort = 15001
	dnsPort     = 53
)

// Listeners are the sockets at which a sandbox's traffic arrives. Whoever accepts on them knows which sandbox it is.
type Listeners struct {
	TCP    *Gate
	DNSTCP net.Listener
	DNSUDP net.PacketConn
}

// Close closes the sockets.
func (l Listeners) Close() error {
	var errs []error
	if l.TCP != nil {
		errs = append(errs, l.TCP.Close())
	}
	for _, socket := range []io.Closer{l.DNSTCP, l.DNSUDP} {
		if socket != nil {
			errs = append(errs, socket.Close())
		}
	}
	return errors.Join(errs...)
}

// OpenEgress opens the listeners that the sandbox's traffic is redirected to.
func (p *Pair) OpenEgress() (Listeners, error) { return listen(p.Outer) }

// Listen opens the listeners in the namespace of a pod that SealPod has sealed.
func Listen(outer *Namespace) (Listeners, error) {
	if err := outer.Do(passReplays); err != nil {
		return Listeners{}, fmt.Errorf("open the gateway's listeners: %w", err)
	}
	return listen(outer)
}

func listen(outer *Namespace) (Listeners, error) {
	var l Listeners
	err := outer.Do(func() (err error) {
		dns := netip.AddrPortFrom(GatewayAddr, dnsPort).String()
		if l.TCP, err = openGate(); err != nil {
			return err
		}
		if l.DNSTCP, err = net.Listen("tcp4", dns); err != nil {
			return err
		}
		l.DNSUDP, err = net.ListenPacket("udp4", dns)
		return err
	})
	if err != nil {
		return Listeners{}, errors.Join(fmt.Errorf("open the gateway's listeners: %w", err), l.Close())
	}
	return l, nil
}

// OriginalDst returns the address that the sandbox dialled, for a connection accepted on Listeners.TCP.
func OriginalDst(conn net.Conn) (netip.AddrPort, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("read the original destination: %T is not a socket", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("read the original destination: %w", err)
	}
	// The option is a sockaddr_in. This getter is used only because its buffer is large enough for one.
	var option *unix.IPv6Mreq
	var getErr error
	err = raw.Control(func(fd uintptr) {
		option, getErr = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
	})
	if err := errors.Join(err, getErr); err != nil {
		return netip.AddrPort{}, fmt.Errorf("read the original destination: %w", err)
	}
	sockaddr := option.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4])), nil
}
