package gateway

import (
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/egress/internal/relay"
)

// What the gateway needs of HTTP/2's framing (RFC 9113, sections 3.4, 4.1 and 6).
const (
	prefaceSize     = len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
	frameHeaderSize = 9

	frameData    = 0x0
	frameHeaders = 0x1
	frameReset   = 0x3

	flagEndStream  = 0x1
	flagEndHeaders = 0x4
)

// streamsPerRequest is how many HTTP/2 streams may be open for each request that may be in flight. The others hold
// answers that the client has yet to take.
const streamsPerRequest = 4

type frame struct {
	kind, flags byte
	stream      uint32
}

// frameScanner finds the frames in one direction of a connection, however its bytes are divided.
type frameScanner struct {
	header [frameHeaderSize]byte
	filled int
	// skip is what remains of the preface or of the last frame's payload.
	skip int
}

// scan calls begun for each frame whose header ends in p.
func (s *frameScanner) scan(p []byte, begun func(frame)) {
	for len(p) > 0 {
		if s.skip > 0 {
			n := min(s.skip, len(p))
			s.skip, p = s.skip-n, p[n:]
			continue
		}
		n := copy(s.header[s.filled:], p)
		if s.filled, p = s.filled+n, p[n:]; s.filled == frameHeaderSize {
			h := s.header[:]
			s.filled, s.skip = 0, int(binary.BigEndian.Uint32(h)>>8)
			begun(frame{kind: h[3], flags: h[4], stream: binary.BigEndian.Uint32(h[5:]) &^ (1 << 31)})
		}
	}
}

// framedConn is an actor's HTTP/2 connection, under two limits that net/http lacks: the wait for a request's header,
// and the streams of all the actor's connections together. A stream holds its header and a goroutine until the client
// has taken the answer, which can be long after the handler has returned.
type framedConn struct {
	net.Conn
	s *Session
	// exceeded records a limit that was passed. It is never called once release has returned.
	exceeded func(detail string)

	mu      sync.Mutex
	in, out frameScanner
	// open is nil once the connection is released.
	open   map[uint32]struct{}
	newest uint32
	// inHeader is true while a header is arriving, and lastOfHeader once the frame that completes it has begun.
	inHeader, lastOfHeader bool
	headerTimer            *time.Timer
}

func (s *Session) newFramedConn(conn net.Conn, exceeded func(detail string)) *framedConn {
	return &framedConn{Conn: conn, s: s, exceeded: exceeded, in: frameScanner{skip: prefaceSize}, open: map[uint32]struct{}{}}
}

func (c *framedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		return 0, net.ErrClosed
	}
	limit, crowded := streamsPerRequest*c.s.g.limits.Requests, false
	c.in.scan(p[:n], func(f frame) { crowded = c.received(f) > int64(limit) || crowded })
	if c.inHeader && c.lastOfHeader && c.in.skip == 0 {
		c.endHeader()
	}
	if crowded {
		c.refuse(fmt.Sprintf("the actor already has %d open HTTP/2 streams", limit))
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *framedConn) refuse(detail string) {
	c.exceeded(detail)
	relay.Reset(c.Conn)
}

// received returns how many streams the actor has if f opens one, and otherwise zero.
func (c *framedConn) received(f frame) (streams int64) {
	if c.inHeader && c.lastOfHeader {
		c.endHeader()
	}
	c.lastOfHeader = f.flags&flagEndHeaders != 0
	switch f.kind {
	case frameReset:
		c.closeStream(f.stream)
	case frameHeaders:
		c.beginHeader()
		if f.stream > c.newest {
			c.newest, c.open[f.stream] = f.stream, struct{}{}
			return c.s.streams.Add(1)
		}
	}
	return 0
}

func (c *framedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.out.scan(p, func(f frame) {
		if f.kind == frameReset || (f.kind == frameData || f.kind == frameHeaders) && f.flags&flagEndStream != 0 {
			c.closeStream(f.stream)
		}
	})
	c.mu.Unlock()
	return c.Conn.Write(p)
}

func (c *framedConn) closeStream(id uint32) {
	if _, ok := c.open[id]; ok {
		delete(c.open, id)
		c.s.streams.Add(-1)
	}
}

func (c *framedConn) beginHeader() {
	limits := &c.s.g.limits
	c.inHeader = true
	if c.headerTimer != nil {
		c.headerTimer.Reset(limits.HeaderTimeout)
		return
	}
	c.headerTimer = time.AfterFunc(limits.HeaderTimeout, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.inHeader {
			c.refuse(headerTooSlow(limits))
		}
	})
}

func (c *framedConn) endHeader() {
	c.inHeader = false
	c.headerTimer.Stop()
}

// release gives back the streams of a connection that has been closed.
func (c *framedConn) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inHeader {
		c.endHeader()
	}
	c.s.streams.Add(-int64(len(c.open)))
	c.open = nil
}
