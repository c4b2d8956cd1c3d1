package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/sluice-dev/sluice/internal/chunks"
	"github.com/sluice-dev/sluice/internal/halfclose"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// PortPair is a port of this machine's 127.0.0.1, or 0 for any, and the port of an actor that it leads to.
type PortPair struct{ Local, Remote uint16 }

// ForwardPorts forwards connections until ctx ends. It tells listening of each pair once all are open, and notify of each
// connection that fails.
func (c *Client) ForwardPorts(ctx context.Context, namespace, name string, pairs []PortPair, listening func(PortPair), notify func(string)) error {
	if _, err := c.Get(ctx, v1alpha1.KindActor, namespace, name); err != nil {
		return err
	}
	listeners := make([]*net.TCPListener, len(pairs))
	for i, pair := range pairs {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(pair.Local)})
		if err != nil {
			return fmt.Errorf("%w: choose another local port, as in 0:%d", err, pair.Remote)
		}
		defer listener.Close()
		listeners[i] = listener
	}
	for i, listener := range listeners {
		to := &servicev1.PortForwardRequest_Open{Namespace: namespace, Name: name, Port: uint32(pairs[i].Remote)}
		listening(PortPair{uint16(listener.Addr().(*net.TCPAddr).Port), pairs[i].Remote})
		go c.forwardAll(ctx, listener, to, notify)
	}
	<-ctx.Done()
	return nil
}

func (c *Client) forwardAll(ctx context.Context, listener *net.TCPListener, to *servicev1.PortForwardRequest_Open, notify func(string)) {
	for ctx.Err() == nil {
		local, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Out of descriptors, until some connection ends.
			continue
		}
		go func() {
			if err := c.forward(ctx, local, to); err != nil {
				notify(err.Error())
			}
		}()
	}
}

// forward joins a local connection to a port of an actor, until both sides have finished. It closes the connection, and after
// a failure resets it.
func (c *Client) forward(ctx context.Context, local *net.TCPConn, to *servicev1.PortForwardRequest_Open) (err error) {
	defer func() {
		if err != nil {
			_ = local.SetLinger(0)
		}
		local.Close()
	}()
	first := &servicev1.PortForwardRequest{Request: &servicev1.PortForwardRequest_Open_{Open: to}}
	call, cancel := context.WithCancel(withRoute(ctx, first))
	defer cancel()
	stream, err := c.Service.PortForward(call)
	if err != nil {
		return c.explain(ctx, err)
	}
	_ = stream.Send(first) // Receive has the cause of a failure.
	context.AfterFunc(call, func() { _ = stream.CloseResponse() })
	go func() {
		_, err := io.Copy(chunks.Writer(func(data []byte) error {
			return stream.Send(&servicev1.PortForwardRequest{Request: &servicev1.PortForwardRequest_Data{Data: data}})
		}), local)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil || stream.CloseRequest() != nil || halfclose.AwaitGone(call, local) {
			cancel()
		}
	}()
	for {
		message, err := stream.Receive()
		switch {
		case errors.Is(err, io.EOF), err != nil && call.Err() != nil:
			return nil
		case err != nil:
			return c.explain(ctx, err)
		case len(message.GetData()) == 0:
			err = local.CloseWrite()
		default:
			_, err = local.Write(message.GetData())
		}
		if err != nil {
			return nil // The local program has gone, which is no failure of Sluice's.
		}
	}
}
