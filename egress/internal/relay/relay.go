// Package relay owns moving bytes between two connections without reading them.
package relay

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/halfclose"
)

// spliceFrom is the amount of waiting data from which a splice is cheaper than a copy.
const spliceFrom = 16 << 10

var buffers = sync.Pool{New: func() any { return new([spliceFrom]byte) }}

// End is one side of a relay.
type End struct {
	Conn net.Conn
	// Pending is what has already been read from Conn and is still to be passed on.
	Pending []byte
	// Count is told of the bytes that come from this end.
	Count func(n int)
}

// Run passes bytes both ways, half-closes on EOF, and returns when both directions have ended, or one has and its end
// is gone. A failed read resets the other end, so that it cannot be taken for a complete stream.
func Run(a, b End) {
	halfclose.Join(a.Conn, b.Conn, func() { pass(b.Conn, a) }, func() { pass(a.Conn, b) })
}

// errWrite ends one direction only: the other may still have unread bytes from the end that has gone.
var errWrite = errors.New("the receiver has gone")

func pass(dst net.Conn, src End) {
	step := copyStep(dst, src.Conn)
	if tcp, ok := src.Conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			step = (&splicer{dst: dst, src: tcp, raw: raw}).step
		}
	}
	n, err := send(dst, src.Pending)
	for src.Count(n); err == nil; src.Count(n) {
		n, err = step()
	}
	switch {
	case errors.Is(err, io.EOF):
		CloseWrite(dst)
	case !errors.Is(err, errWrite):
		Reset(dst)
	}
}

func send(dst net.Conn, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := dst.Write(p)
	if err != nil {
		return n, errWrite
	}
	return n, nil
}

func copyStep(dst, src net.Conn) func() (int, error) {
	var buf []byte
	return func() (int, error) {
		if buf == nil {
			buf = make([]byte, spliceFrom)
		}
		n, readErr := src.Read(buf)
		if n, err := send(dst, buf[:n]); err != nil {
			return n, err
		}
		return n, readErr
	}
}

// splicer waits for data before it takes a buffer or a pipe, so that an idle stream holds neither.
type splicer struct {
	dst net.Conn
	src *net.TCPConn
	raw syscall.RawConn
}

func (s *splicer) step() (int, error) {
	var (
		buf     *[spliceFrom]byte
		n       int
		readErr error
	)
	err := s.raw.Read(func(fd uintptr) bool {
		if n, readErr = unix.IoctlGetInt(int(fd), unix.SIOCINQ); readErr == nil && n >= spliceFrom {
			return true
		}
		buf = buffers.Get().(*[spliceFrom]byte)
		for readErr = unix.EINTR; errors.Is(readErr, unix.EINTR); {
			n, readErr = unix.Read(int(fd), buf[:])
		}
		if errors.Is(readErr, unix.EAGAIN) {
			buffers.Put(buf)
			buf = nil
			return false
		}
		return true
	})
	if buf != nil {
		defer buffers.Put(buf)
	}
	switch {
	case err != nil:
		return 0, err
	case readErr != nil:
		return 0, readErr
	case n == 0:
		return 0, io.EOF
	case buf != nil:
		return send(s.dst, buf[:n])
	}
	// Between TCP connections the standard library splices.
	moved, err := io.CopyN(s.dst, s.src, int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = errWrite
	}
	return int(moved), err
}
