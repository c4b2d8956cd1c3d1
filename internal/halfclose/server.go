package halfclose

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// Serve is server.Serve, except that a client which shuts down its sending side still gets its answer. net/http alone
// cancels the request's context at that EOF. Serve takes over the server's ConnContext, and wraps its Handler and ConnState.
func Serve(server *http.Server, l net.Listener) error {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn.(accepted).served())
	}
	if hook := server.ConnState; hook != nil {
		server.ConnState = func(conn net.Conn, state http.ConnState) { hook(conn.(accepted).served().original, state) }
	}
	server.Handler = handler{server.Handler}
	return server.Serve(listener{l})
}

// ServeTLS is Serve for HTTP/2 and HTTP/1.1 under the server's TLSConfig.
func ServeTLS(server *http.Server, l net.Listener) error {
	server.TLSConfig = server.TLSConfig.Clone()
	server.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
	return Serve(server, tls.NewListener(l, server.TLSConfig))
}

type connKey struct{}

// Accepted returns the connection of a request that Serve has passed to its handler, and nil for any other context.
func Accepted(ctx context.Context) net.Conn {
	if conn, ok := ctx.Value(connKey{}).(*servedConn); ok {
		return conn.original
	}
	return nil
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &servedConn{HTTP1: HTTP1{Conn: HTTP2(conn)}, original: conn}
	if secure, ok := conn.(*tls.Conn); ok {
		return servedTLS{c, secure}, nil
	}
	return c, nil
}

// accepted is a connection from a listener.
type accepted interface{ served() *servedConn }

type servedConn struct {
	HTTP1
	original net.Conn
	// sawEOF and failed say why net/http has cancelled a context.
	sawEOF atomic.Bool
	failed atomic.Pointer[context.CancelFunc]
}

func (c *servedConn) served() *servedConn { return c }

func (c *servedConn) Read(p []byte) (int, error) {
	n, err := c.HTTP1.Read(p)
	if errors.Is(err, io.EOF) {
		c.sawEOF.Store(true)
	}
	return n, err
}

func (c *servedConn) Write(p []byte) (int, error) {
	n, err := c.HTTP1.Write(p)
	if cancel := c.failed.Load(); err != nil && cancel != nil {
		(*cancel)()
	}
	return n, err
}

// CloseWrite is used by net/http, and by a handler that has hijacked the connection.
func (c *servedConn) CloseWrite() error {
	if half, ok := c.original.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// servedTLS has the methods by which net/http knows a TLS connection.
type servedTLS struct {
	*servedConn
	secure *tls.Conn
}

func (c servedTLS) ConnectionState() tls.ConnectionState { return c.secure.ConnectionState() }

func (c servedTLS) HandshakeContext(ctx context.Context) error { return c.secure.HandshakeContext(ctx) }

// handler gives an HTTP/1 request a context that outlasts the client's EOF.
type handler struct{ next http.Handler }

func (h handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.ProtoMajor != 1 {
		h.next.ServeHTTP(w, req)
		return
	}
	conn := req.Context().Value(connKey{}).(*servedConn)
	ctx, cancel := context.WithCancel(context.WithoutCancel(req.Context()))
	defer cancel()
	conn.failed.Store(&cancel)
	conn.ExpectStatus()
	defer context.AfterFunc(req.Context(), func() {
		if conn.sawEOF.Load() {
			conn.AwaitGone(ctx)
		}
		cancel()
	})()
	h.next.ServeHTTP(&response{ResponseWriter: w, conn: conn, chunked: req.ProtoMinor > 0 && req.Method != http.MethodHead}, req.WithContext(ctx))
}

// response tells the connection where a chunk may start.
type response struct {
	http.ResponseWriter
	conn *servedConn
	// chunked is final once begun is true.
	begun, chunked bool
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// begin foresees whether net/http will chunk an answer that is flushed. It errs towards no.
func (r *response) begin(status int) {
	if r.begun || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	r.begun = true
	r.chunked = r.chunked && status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified &&
		r.Header()["Content-Length"] == nil && r.Header()["Transfer-Encoding"] == nil
}

func (r *response) WriteHeader(status int) {
	r.begin(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(p []byte) (int, error) {
	r.begin(http.StatusOK)
	return r.ResponseWriter.Write(p)
}

// FlushError is what http.ResponseController's Flush calls.
func (r *response) FlushError() error {
	r.begin(http.StatusOK)
	err := http.NewResponseController(r.ResponseWriter).Flush()
	if err == nil && r.chunked {
		r.conn.ExpectChunk()
	}
	return err
}

func (r *response) Flush() { _ = r.FlushError() }
