package actor

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

// openExecStreams returns the two ends of a process's streams: pipes, or a terminal if it has a size.
func openExecStreams(size *terminal.Size) (given, ours runsc.Stdio, err error) {
	if size != nil {
		master, replica, err := terminal.Open(*size)
		return runsc.Stdio{In: replica, Out: replica, Err: replica}, runsc.Stdio{In: master, Out: master}, err
	}
	if given.In, ours.In, err = os.Pipe(); err == nil {
		if ours.Out, given.Out, err = os.Pipe(); err == nil {
			ours.Err, given.Err, err = os.Pipe()
		}
	}
	if err != nil {
		closeStdio([]runsc.Stdio{given, ours})
	}
	return given, ours, err
}

// relayUntilExit copies a process's output, and closes from. A child left in the background may hold the stream open
// for ever, so once exited is closed it takes only what is already there. Later output is discarded, so that the child
// is not killed for writing.
func relayUntilExit(to io.Writer, from *os.File, exited <-chan struct{}) {
	relayUntil(to, from, exited)
	go func() {
		_, _ = io.Copy(io.Discard, from)
		from.Close()
	}()
}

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
			_, _ = to.Write(buf[:n]) // A caller who has gone cancels the process.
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
