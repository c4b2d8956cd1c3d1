package relay

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/halfclose"
)

// layer is a connection that runs over another, as TLS does.
type layer interface{ NetConn() net.Conn }

// Close closes the socket under conn. It never blocks, as a TLS close_notify to a peer that does not read would.
func Close(conn net.Conn) {
	_ = halfclose.Socket(conn).Close()
}

// Reset is Close, but drops what has not been sent, and the peer sees an error in place of an EOF.
func Reset(conn net.Conn) {
	if tcp, ok := halfclose.Socket(conn).(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	Close(conn)
}

// CloseWrite ends the sending direction of every layer of conn.
func CloseWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	if l, ok := conn.(layer); ok {
		CloseWrite(l.NetConn())
	}
}

// Quiet reports whether the peer has neither sent anything that is still unread nor closed. It does not wait.
func Quiet(conn net.Conn) bool {
	sc, ok := halfclose.Socket(conn).(syscall.Conn)
	if !ok {
		return true
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return false
	}
	var peekErr error
	err = raw.Control(func(fd uintptr) {
		var b [1]byte
		_, _, peekErr = unix.Recvfrom(int(fd), b[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
	})
	return err == nil && errors.Is(peekErr, unix.EAGAIN)
}
