package standin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// ingress is the listener of the one HTTP server that plays every actor's.
type ingress struct {
	conns  chan net.Conn
	closed chan struct{}
}

// sandboxConn is the server's end of a connection. It has a pipe for each direction, so that each can be closed alone.
type sandboxConn struct {
	// Conn is the direction from the server.
	net.Conn
	in      net.Conn
	sandbox *Sandbox
}

func (c sandboxConn) Read(data []byte) (int, error)     { return c.in.Read(data) }
func (c sandboxConn) SetReadDeadline(t time.Time) error { return c.in.SetReadDeadline(t) }
func (c sandboxConn) SetDeadline(t time.Time) error {
	return errors.Join(c.in.SetDeadline(t), c.Conn.SetDeadline(t))
}
func (c sandboxConn) Close() error { return errors.Join(c.in.Close(), c.Conn.Close()) }

type sandboxKey struct{}

func (l *ingress) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *ingress) Close() error {
	close(l.closed)
	return nil
}

func (l *ingress) Addr() net.Addr { return &net.UnixAddr{Name: "actor"} }

func serveIngress(t testing.TB, w *Worker) *ingress {
	l := &ingress{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{
		Handler: http.HandlerFunc(w.serveHTTP), Protocols: new(http.Protocols),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, sandboxKey{}, conn.(sandboxConn).sandbox)
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { server.Close() })
	return l
}

// Serve makes app every actor's server. The default one answers with the actor's name and its count of requests.
func (w *Worker) Serve(app http.Handler) { w.locked(func() { w.app = app }) }

func (w *Worker) serveHTTP(out http.ResponseWriter, req *http.Request) {
	sandbox := req.Context().Value(sandboxKey{}).(*Sandbox)
	w.mu.Lock()
	sandbox.Memory++
	app, count := w.app, sandbox.Memory
	w.mu.Unlock()
	if app != nil {
		app.ServeHTTP(out, req)
		return
	}
	fmt.Fprint(out, sandbox.Activation.GetName(), " ", count)
}

// Connect implements workerv1.WorkerServer.
func (w *Worker) Connect(stream workerv1.Worker_ConnectServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := validate(first); err != nil {
		return err
	}
	if err := w.reach(stream.Context(), Connect, first.GetOpen().GetId()); err != nil {
		return err
	}
	sandbox, err := w.accepting(first.GetOpen())
	if err != nil {
		return err
	}
	toServer, serverIn := net.Pipe()
	fromServer, serverOut := net.Pipe()
	closeBoth := func() {
		toServer.Close()
		fromServer.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(sandbox.life, closeBoth)()
	defer context.AfterFunc(stream.Context(), closeBoth)()
	select {
	case w.ingress.conns <- sandboxConn{Conn: serverOut, in: serverIn, sandbox: sandbox}:
	case <-w.ingress.closed:
		return errRefused
	}
	if err := stream.Send(&workerv1.ConnectResponse{}); err != nil {
		return err
	}
	go func() {
		defer toServer.Close()
		for {
			message, err := stream.Recv()
			if err != nil {
				return
			}
			// A closed pipe ends the call, and with it this loop.
			_, _ = toServer.Write(message.GetData())
		}
	}()
	if _, err := io.Copy(streamWriter{stream}, fromServer); err != nil {
		return status.Error(codes.Aborted, err.Error())
	}
	if workerv1.WantsHalfClose(stream.Context()) {
		return stream.Send(&workerv1.ConnectResponse{})
	}
	return nil
}

var errRefused = status.Error(codes.Unavailable, "connection refused")

// accepting returns the sandbox that takes a connection.
func (w *Worker) accepting(open *workerv1.ConnectRequest_Open) (*Sandbox, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch sandbox := w.sandboxes[open.GetId()]; {
	case sandbox == nil:
		return nil, status.Error(codes.NotFound, "no sandbox")
	case w.running(open.GetId()) == nil || w.statuses[open.GetId()].GetUnready():
		return nil, status.Error(codes.FailedPrecondition, "ingress is not open")
	case sandbox.Env("CLOSED_PORT") == fmt.Sprint(open.GetPort()):
		return nil, errRefused
	default:
		return sandbox, nil
	}
}

type streamWriter struct{ stream workerv1.Worker_ConnectServer }

func (s streamWriter) Write(p []byte) (int, error) {
	return len(p), s.stream.Send(&workerv1.ConnectResponse{Data: bytes.Clone(p)})
}
