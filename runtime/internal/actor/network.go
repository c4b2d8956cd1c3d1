package actor

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/internal/guest"
)

// network is a sandbox's sealed network. Pair is nil until it has been opened, and does not change after that.
type network struct {
	*netns.Pair
	// held are the gateway's listeners while nobody serves them. Connections and lookups wait there. The lock of the
	// actor's egress guards them while that may open, and at other times they belong to the sandbox's owner.
	held netns.Listeners
}

// open makes or finds the namespaces in a sandbox's directory.
func (n *network) open(pairIn func(dir string) (*netns.Pair, error), dir *sandboxDir, steps *undo.Stack) (err error) {
	if n.Pair, err = pairIn(dir.runtime()); err == nil {
		steps.Push(n.Close)
	}
	return err
}

func (n *network) listen(steps *undo.Stack) (err error) {
	n.held, err = n.OpenEgress()
	steps.Push(func() error { return n.takeListeners().Close() })
	return err
}

func (n *network) takeListeners() (held netns.Listeners) {
	held, n.held = n.held, netns.Listeners{}
	return held
}

// dial is Dial as a probe takes it.
func (n *network) dial(ctx context.Context, port uint16) (net.Conn, error) { return n.Dial(ctx, port) }

var errNoLocalhost = errors.New("connection refused, and the actor reaches a server on 127.0.0.1 only after its first restart")

// dialLocal connects to a server that listens on localhost alone. The containers share that.
func (s *sandbox) dialLocal(ctx context.Context, port uint16) (tcp *net.TCPConn, err error) {
	if !s.hasInit() {
		return nil, errNoLocalhost
	}
	err = s.ask(ctx, 0, func(ctx context.Context, _ guest.Client) error {
		// The connection is the caller's, and is closed like any other to the sandbox.
		init := guest.Client{Dial: func(ctx context.Context) (net.Conn, error) { return s.awaitInit(ctx, 0) }}
		conn, err := init.DialLocal(ctx, port)
		tcp, _ = conn.(*net.TCPConn)
		return err
	})
	return tcp, err
}

// dialServer connects to whatever listens on a port, at any address.
func (s *sandbox) dialServer(ctx context.Context, port uint16) (*net.TCPConn, error) {
	// The init would take the caller for the worker.
	if s.isInitPort(port) {
		return nil, errors.New("the port is reserved for the actor's init")
	}
	conn, err := s.network.Dial(ctx, port)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return s.dialLocal(ctx, port)
	}
	return conn, err
}
