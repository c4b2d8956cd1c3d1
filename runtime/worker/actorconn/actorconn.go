// Package actorconn is the client's side of the worker's Connect call: a net.Conn to a port of an actor.
package actorconn

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// chunkSize is the most that one message carries.
const chunkSize = 32 << 10

// ErrIngressClosed means that the actor is not running there, or is not ready.
var ErrIngressClosed = errors.New("the actor's ingress is not open")

// conn is a Connect stream as a net.Conn. It has no deadlines: net/http's client ends a wait by closing.
type conn struct {
	stream workerv1.Worker_ConnectClient
	cancel context.CancelFunc
	id     actorAddr
	unread []byte
	// atEOF is true once the actor has stopped sending, and closedWrite once CloseWrite was called.
	atEOF, closedWrite bool
	// ended counts the directions that have ended.
	ended atomic.Int32
	// sending orders Write and CloseWrite, which gRPC does not allow at once.
	sending sync.Mutex
}

// Dial opens a connection that outlives ctx, which only bounds the opening.
func Dial(ctx context.Context, worker workerv1.WorkerClient, id string, port uint32) (net.Conn, error) {
	life, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	stream, err := worker.Connect(workerv1.WithHalfClose(life))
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
		return nil, ErrIngressClosed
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
		if c.atEOF {
			return 0, io.EOF
		}
		message, err := c.stream.Recv()
		if err != nil {
			return 0, plain(err)
		}
		if c.unread = message.GetData(); len(c.unread) == 0 {
			c.atEOF = true
			c.endDirection()
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	written := 0
	for chunk := range slices.Chunk(p, chunkSize) {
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
	if c.closedWrite {
		return nil
	}
	c.closedWrite = true
	defer c.endDirection()
	return c.stream.CloseSend()
}

// endDirection waits, when both directions have ended, for the worker to end the call. Close comes next, and would drop
// what the worker has yet to pass to the actor.
func (c *conn) endDirection() {
	if c.ended.Add(1) == 2 {
		_, _ = c.stream.Recv() // Only the end of the call is left.
	}
}

func (c *conn) Close() error {
	c.cancel()
	return nil
}

func (c *conn) LocalAddr() net.Addr              { return actorAddr("client") }
func (c *conn) RemoteAddr() net.Addr             { return c.id }
func (c *conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (c *conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (c *conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

type actorAddr string

func (actorAddr) Network() string  { return "sluice" }
func (a actorAddr) String() string { return string(a) }
