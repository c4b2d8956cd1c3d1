package actor

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// relayUntil copies a stream until ended is closed, and then what is already there.
func relayUntil(to io.Writer, from *os.File, ended <-chan struct{}) {
	interrupted := make(chan struct{})
	go func() {
		<-ended
		_ = from.SetReadDeadline(time.Now()) // Fails only once the stream is closed.
		close(interrupted)
	}()
	buf := make([]byte, readBytes)
	var err error
	for n := 0; err == nil; {
		if n, err = from.Read(buf); n > 0 {
			_, _ = to.Write(buf[:n]) // An outputWriter never fails.
		}
	}
	<-interrupted
	if errors.Is(err, os.ErrDeadlineExceeded) && from.SetReadDeadline(time.Time{}) == nil {
		for left := fifoBytes; left > 0; {
			n := readNow(from, buf)
			if n <= 0 {
				break
			}
			_, _ = to.Write(buf[:n])
			left -= n
		}
	}
}

// readNow reads without waiting.
func readNow(from *os.File, buf []byte) (n int) {
	if raw, err := from.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, _ = unix.Read(int(fd), buf)
			return true
		})
	}
	return n
}
