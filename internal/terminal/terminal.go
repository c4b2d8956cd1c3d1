// Package terminal opens and resizes pseudo-terminals whose master side honours deadlines.
package terminal

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// EndOfInput is Ctrl-D.
const EndOfInput = 4

// Size is in characters.
type Size struct {
	Rows, Columns uint16
}

// Open returns a new terminal's two sides.
func Open(size Size) (master, replica *os.File, err error) {
	blocking, replica, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	// Only a file that is non-blocking when it is made joins the poller.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
		master = os.NewFile(uintptr(fd), "terminal")
	}
	if err == nil {
		err = Resize(master, size)
	}
	if err != nil {
		master.Close()
		return nil, nil, errors.Join(err, replica.Close())
	}
	return master, replica, nil
}

// Resize sets a terminal's size, and leaves the file non-blocking.
func Resize(master *os.File, size Size) error {
	raw, err := master.SyscallConn()
	if err != nil {
		return err
	}
	var setErr error
	err = raw.Control(func(fd uintptr) {
		setErr = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
	return errors.Join(err, setErr)
}
