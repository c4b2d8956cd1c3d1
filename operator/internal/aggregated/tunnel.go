package aggregated

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const (
	// pingInterval keeps a quiet call open through load balancers, and finds a caller that has vanished.
	pingInterval = 30 * time.Second
	// unusedFor ends a tunnel that has no call.
	unusedFor = 30 * time.Second
)

// tunnel accepts a WebSocket, and serves one call of HTTP/2 in it. The API server authenticates and audits only the
// opening, so a second call would go unrecorded, and could outlive the user's credential.
func tunnel(service http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		socket, err := websocket.Accept(w, req, nil)
		if err != nil {
			return // Accept has answered.
		}
		conn := &single{Conn: websocket.NetConn(req.Context(), socket, websocket.MessageBinary), closed: make(chan struct{})}
		unused := time.AfterFunc(unusedFor, func() { conn.Close() })
		defer unused.Stop()
		server := &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
				if !unused.Stop() {
					http.Error(w, "this connection is for one call", http.StatusForbidden)
					return
				}
				service.ServeHTTP(w, call)
			}),
			Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{SendPingTimeout: pingInterval}, IdleTimeout: unusedFor,
			BaseContext: func(net.Listener) context.Context { return req.Context() },
		}
		server.Protocols.SetUnencryptedHTTP2(true)
		_ = server.Serve(conn) // It ends with net.ErrClosed.
	}
}

// single is a connection, and a listener that yields it once and closes with it.
type single struct {
	net.Conn
	accepted bool
	closing  sync.Once
	closed   chan struct{}
}

func (s *single) Accept() (net.Conn, error) {
	if !s.accepted {
		s.accepted = true
		return s, nil
	}
	<-s.closed
	return nil, net.ErrClosed
}

func (s *single) Addr() net.Addr { return s.LocalAddr() }

func (s *single) Close() error {
	s.closing.Do(func() { close(s.closed) })
	return s.Conn.Close()
}
