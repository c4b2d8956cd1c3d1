package actor

import (
	"context"
	"net"

	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/netns"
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
