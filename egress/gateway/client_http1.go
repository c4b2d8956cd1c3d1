package gateway

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/internal/http1"
	"github.com/sluice-dev/sluice/egress/internal/relay"
	"github.com/sluice-dev/sluice/egress/policy"
)

// watchAfter is how long a request runs before the gateway looks out for the client leaving. Most end sooner, and so
// need no second goroutine.
const watchAfter = 100 * time.Millisecond

var longAgo = time.Unix(1, 0)

// http1Client serves the requests of an HTTP/1 connection in turn, on one goroutine.
type http1Client struct {
	c    *client
	conn net.Conn
	r    *bufio.Reader
	w    http1.Writer

	// These describe the current request, and are reused by the next.
	x      exchange
	req    http1.Request
	body   http1.Body
	legacy bool
	// delimited is true if the client can tell a complete response from one that is broken off.
	delimited bool
	closing   atomic.Bool

	watchMu sync.Mutex
	timer   *time.Timer
	armed   bool
	// watching is closed when the read that looks out for the client has returned.
	watching chan struct{}
}

func (c *client) serveHTTP1(conn net.Conn, bound policy.Target) {
	h := &http1Client{c: c, conn: conn, r: bufio.NewReader(conn), w: http1.Writer{W: conn}}
	_ = conn.SetDeadline(time.Time{})
	for !h.closing.Load() {
		// An idle connection may wait for ever. The time limit starts with a request's first byte.
		if _, err := h.r.Peek(1); err != nil {
			return
		}
		if err := h.readRequest(); err != nil {
			h.refuseUnread(bound, err)
			break
		}
		h.serve(bound)
	}
	linger(conn)
}

func (h *http1Client) readRequest() error {
	limits := &h.c.s.g.limits
	if !http1.HeadBuffered(h.r) {
		_ = h.conn.SetReadDeadline(time.Now().Add(limits.HeaderTimeout))
		defer func() { _ = h.conn.SetReadDeadline(time.Time{}) }()
	}
	return http1.ReadRequest(h.r, limits.HeaderBytes, &h.req)
}

func (h *http1Client) refuseUnread(bound policy.Target, err error) {
	limits := &h.c.s.g.limits
	r, status := h.c.unjudged(bound, audit.Malformed, describe(err)), http.StatusBadRequest
	switch {
	case errors.Is(err, http1.ErrTooLarge):
		r.Cause, r.Detail, status = audit.LimitExceeded, headerTooLarge(limits), http.StatusRequestHeaderFieldsTooLarge
	case timedOut(err):
		r.Cause, r.Detail, status = audit.LimitExceeded, headerTooSlow(limits), http.StatusRequestTimeout
	case gone(err):
		return
	}
	h.c.s.audit.record(r)
	h.closing.Store(true)
	answer(h, h.req.Method, status, r)
}

func headerTooSlow(limits *Limits) string {
	return fmt.Sprintf("the request header did not arrive within %s", limits.HeaderTimeout)
}

func headerTooLarge(limits *Limits) string {
	return fmt.Sprintf("the request header is over %d bytes", limits.HeaderBytes)
}

func (h *http1Client) serve(bound policy.Target) {
	h.legacy = h.req.Legacy
	h.closing.Store(h.req.Close)
	h.x = exchange{c: h.c, ctx: h.c.ctx, down: h, req: &h.req}
	defer h.stopWatching()
	if h.req.HasBody() {
		h.body.Reset(h.r, &h.req.Head)
		atHand := !h.req.Chunked && h.req.Length <= int64(h.r.Buffered())
		h.x.body = &upload{down: h, src: &h.body, atHand: atHand, onEOF: h.watch}
		defer h.x.body.stop()
	} else {
		h.watch()
	}
	h.x.run(bound)
}

func (h *http1Client) multiplexed() bool { return false }

func (h *http1Client) interim(resp *http1.Response) {
	if !h.legacy {
		h.w.Response(&http1.Response{Status: resp.Status, Reason: resp.Reason, Head: http1.Head{Fields: resp.Fields, Length: http1.NoLength}})
		_ = h.w.Flush() // the final response meets the same error
	}
}

func (h *http1Client) begin(resp *http1.Response) {
	out := *resp
	unknown := !out.NoBody && out.Length == http1.NoLength
	h.delimited = !unknown || !h.legacy
	// With a body unread, the start of the next request cannot be found.
	if !h.delimited || h.x.body != nil && !h.x.body.complete.Load() {
		h.closing.Store(true)
	}
	out.Chunked, out.Legacy, out.Close, out.Upgrade = unknown && !h.legacy, h.legacy, h.closing.Load(), ""
	h.w.Response(&out)
}

func (h *http1Client) Write(p []byte) (int, error) { return h.w.Write(p) }

func (h *http1Client) Flush() error { return h.w.Flush() }

func (h *http1Client) End(trailer http1.Fields) error { return h.w.End(trailer) }

func (h *http1Client) stopBody() {
	h.closing.Store(true)
	_ = h.conn.SetReadDeadline(longAgo)
}

func (h *http1Client) cut() {
	h.closing.Store(true)
	if !h.delimited {
		h.c.abort()
		return
	}
	_ = h.w.Flush()
	h.c.close()
}

// tunnel sends the origin's 101, and then relays.
func (h *http1Client) tunnel(resp *http1.Response, origin *http1Origin) {
	h.stopWatching()
	h.closing.Store(true)
	h.w.Response(&http1.Response{
		Status: resp.Status, Reason: resp.Reason,
		Head: http1.Head{Fields: resp.Fields.EndToEnd(), Length: http1.NoLength, Upgrade: cmp.Or(resp.Upgrade, h.req.Upgrade)},
	})
	if h.w.Flush() != nil {
		return
	}
	fromClient, _ := h.r.Peek(h.r.Buffered())
	fromOrigin, _ := origin.r.Peek(origin.r.Buffered())
	relay.Run(
		relay.End{Conn: h.conn, Pending: fromClient, Count: h.c.s.countSent},
		relay.End{Conn: origin.conn, Pending: fromOrigin, Count: h.c.s.countReceived})
}

// watch arranges to notice a client that leaves while it waits. The request must have been read to its end.
func (h *http1Client) watch() {
	h.watchMu.Lock()
	defer h.watchMu.Unlock()
	h.armed = true
	if h.timer == nil {
		h.timer = time.AfterFunc(watchAfter, h.lookOut)
	} else {
		h.timer.Reset(watchAfter)
	}
}

func (h *http1Client) lookOut() {
	h.watchMu.Lock()
	if !h.armed {
		h.watchMu.Unlock()
		return
	}
	done := make(chan struct{})
	h.armed, h.watching = false, done
	h.watchMu.Unlock()
	defer close(done)

	_, err := h.r.Peek(1)
	if err == nil || timedOut(err) {
		return
	}
	c := h.c
	c.mu.Lock()
	defer c.mu.Unlock()
	// Some plain HTTP clients half-close after the request, so there the origin decides what an EOF means.
	if _, plain := h.conn.(*tape); !plain || !errors.Is(err, io.EOF) {
		c.abortLocked()
	} else if h.x.socket != nil {
		relay.CloseWrite(h.x.socket.conn)
	}
}

func (h *http1Client) stopWatching() {
	h.watchMu.Lock()
	done := h.watching
	h.armed, h.watching = false, nil
	if h.timer != nil {
		h.timer.Stop()
	}
	h.watchMu.Unlock()
	if done != nil {
		_ = h.conn.SetReadDeadline(longAgo)
		<-done
		_ = h.conn.SetReadDeadline(time.Time{})
	}
}
