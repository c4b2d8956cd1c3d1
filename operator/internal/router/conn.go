package router

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var errIngressClosed = errors.New("the actor's ingress is not open")

// conn is a Connect stream as a net.Conn. It has no deadlines: net/http's client ends a wait by closing.
type conn struct {
	stream workerv1.Worker_ConnectClient
	cancel context.CancelFunc
	id     actorAddr
	unread []byte
	// sending orders Write and CloseWrite, which gRPC does not allow at once.
	sending sync.Mutex
}

// connect opens a connection that outlives ctx, which only bounds the opening.
func connect(ctx context.Context, worker workerv1.WorkerClient, id string, port uint32) (net.Conn, error) {
	life, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	stream, err := worker.Connect(life)
	if err == nil {
		open := &workerv1.ConnectRequest_Open{Id: id, Port: port}
		// If sending fails, receiving says why.
		_ = stream.Send(&workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Open_{Open: open}})
		_, err = stream.Recv()
	}
	if err == nil {
		return &conn{stream: stream, cancel: cancel, id: actorAddr(id)}, nil
	}
	cancel()
	if code := status.Code(err); code == codes.FailedPrecondition || code == codes.NotFound {
		return nil, errIngressClosed
	}
	return nil, plain(err)
}

// plain drops gRPC's wording from an error.
func plain(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return errors.New(status.Convert(err).Message())
}

func (c *conn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		message, err := c.stream.Recv()
		if err != nil {
			return 0, plain(err)
		}
		c.unread = message.GetData()
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	written := 0
	for chunk := range slices.Chunk(p, bufferSize) {
		// gRPC may keep a message after Send returns, and the caller will reuse p.
		if err := c.stream.Send(&workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Data{Data: bytes.Clone(chunk)}}); err != nil {
			return written, plain(err)
		}
		written += len(chunk)
	}
	return written, nil
}

// CloseWrite half-closes the connection.
func (c *conn) CloseWrite() error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.stream.CloseSend()
}

func (c *conn) Close() error {
	c.cancel()
	return nil
}

func (c *conn) LocalAddr() net.Addr              { return actorAddr("router") }
func (c *conn) RemoteAddr() net.Addr             { return c.id }
func (c *conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (c *conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (c *conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

type actorAddr string

func (actorAddr) Network() string  { return "sluice" }
func (a actorAddr) String() string { return string(a) }
