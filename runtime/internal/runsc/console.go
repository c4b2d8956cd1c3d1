package runsc

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// consoleSocket receives the master side of the terminal that runsc makes for a container.
type consoleSocket struct {
	path     string
	dir      *os.File
	listener *net.UnixListener
}

func listenForConsole(dirPath string) (*consoleSocket, error) {
	dir, err := os.Open(dirPath)
	if err != nil {
		return nil, err
	}
	// A socket's path holds about a hundred bytes, and this one is short wherever the directory is.
	path := fmt.Sprintf("/proc/%d/fd/%d/console.sock", os.Getpid(), dir.Fd())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen for the terminal: %w", err), dir.Close())
	}
	return &consoleSocket{path: path, dir: dir, listener: listener}, nil
}

func (c *consoleSocket) close() {
	c.listener.Close()
	c.dir.Close()
}

func (c *consoleSocket) receive() (_ *os.File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("receive the terminal: %w", err)
		}
	}()
	if err := c.listener.SetDeadline(time.Now().Add(DefaultTimeout)); err != nil {
		return nil, err
	}
	conn, err := c.listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 256), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("runsc sent no descriptor"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fds[0], true); err != nil {
		return nil, errors.Join(err, unix.Close(fds[0]))
	}
	return os.NewFile(uintptr(fds[0]), "terminal"), nil
}
