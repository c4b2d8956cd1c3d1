package foreground

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/internal/halfclose"
	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
)

// publishedPort forwards a port of the host to one of the actor.
type publishedPort struct {
	listener *net.TCPListener
	port     uint16
	relays   sync.WaitGroup
}

type publishedPorts []*publishedPort

// listenOnPorts takes the host's ports before anything starts. Callers wait in the backlog until the actor is ready.
func listenOnPorts(mappings []PortMapping) (ports publishedPorts, err error) {
	for _, mapping := range mappings {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(mapping.host))
		if err != nil {
			ports.close()
			return nil, fmt.Errorf("-p %s: %w", mapping.text, err)
		}
		ports = append(ports, &publishedPort{listener: listener, port: mapping.port})
	}
	return ports, nil
}

func (ports publishedPorts) addresses() (addresses []netip.AddrPort) {
	for _, p := range ports {
		addresses = append(addresses, process.AddressOf(p.listener))
	}
	return addresses
}

func (ports publishedPorts) serve(a *actor.Actor) {
	for _, p := range ports {
		p.relays.Go(func() {
			for {
				caller, err := p.listener.AcceptTCP()
				if errors.Is(err, net.ErrClosed) {
					return
				}
				if err != nil {
					time.Sleep(10 * time.Millisecond) // Out of descriptors, until some relay ends.
					continue
				}
				p.relays.Go(func() { p.relay(caller, a) })
			}
		})
	}
}

// drainTime is how long a caller has to take what an actor sent before it ended.
const drainTime = time.Second

func (p *publishedPort) relay(caller *net.TCPConn, a *actor.Actor) {
	defer caller.Close()
	conn, err := a.Dial(context.Background(), p.port)
	if err != nil {
		return
	}
	defer conn.Close()
	finished := make(chan struct{})
	defer close(finished)
	go func() {
		select {
		case <-a.Done():
			_ = caller.SetReadDeadline(time.Now())
			_ = caller.SetWriteDeadline(time.Now().Add(drainTime))
		case <-finished:
		}
	}()
	// Either side learns of the other's failure as the end of the stream.
	pass := func(to, from *net.TCPConn) {
		_, _ = io.Copy(to, from)
		_ = to.CloseWrite()
	}
	halfclose.Join(caller, conn.TCPConn, func() { pass(conn.TCPConn, caller) }, func() { pass(caller, conn.TCPConn) })
}

func (ports publishedPorts) close() {
	for _, p := range ports {
		p.listener.Close()
		p.relays.Wait()
	}
}
