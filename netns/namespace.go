// Package netns owns the sealed network: an inner namespace that gVisor takes over, joined by a veth to an outer one
// that has no uplink and redirects everything to the gateway's listeners.
//
// gVisor bypasses the netfilter of its own namespace, which is why the redirects need a second one.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is an open network namespace, which lives while it is open, pinned or inhabited.
type Namespace struct {
	file *os.File
}

// Open opens the namespace that is pinned at path.
func Open(path string) (*Namespace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open network namespace: %w", err)
	}
	return &Namespace{file: file}, nil
}

// Create makes an empty namespace and pins it at path, which must not exist.
func Create(path string) (*Namespace, error) {
	if err := os.WriteFile(path, nil, 0o400); err != nil {
		return nil, fmt.Errorf("create network namespace: %w", err)
	}
	err := onThread(
		func() error { return unix.Unshare(unix.CLONE_NEWNET) },
		func() error { return unix.Mount(threadNamespace, path, "", unix.MS_BIND, "") },
	)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create network namespace %s: %w", path, err), Unpin(path))
	}
	return Open(path)
}

// newUnpinned makes an empty namespace whose Path is good for as long as this process holds it open.
func newUnpinned() (*Namespace, error) {
	var fd int
	err := onThread(
		func() error { return unix.Unshare(unix.CLONE_NEWNET) },
		func() (err error) {
			fd, err = unix.Open(threadNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			return err
		},
	)
	if err != nil {
		return nil, fmt.Errorf("create network namespace: %w", err)
	}
	return FromFile(os.NewFile(uintptr(fd), fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd))), nil
}

// FromFile takes over an open namespace, such as one that another process has sent.
func FromFile(file *os.File) *Namespace { return &Namespace{file: file} }

// File is the open namespace, for sending to another process. It is valid until Close.
func (n *Namespace) File() *os.File { return n.file }

// Unpin removes the pin at path. Removing what is gone succeeds.
func Unpin(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unpin network namespace %s: %w", path, err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("unpin network namespace: %w", err)
	}
	return nil
}

// Path is where the namespace is pinned.
func (n *Namespace) Path() string { return n.file.Name() }

// Close releases the handle and leaves the pin. It can be repeated.
func (n *Namespace) Close() error {
	if err := n.file.Close(); err != nil && !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// Do runs f inside the namespace. Sockets and child processes that f makes stay there; goroutines that it starts do not.
func (n *Namespace) Do(f func() error) error {
	return onThread(func() error { return enter(n.file) }, f)
}

// DialContext dials tcp or udp from the namespace. A name in address is resolved outside it.
func (n *Namespace) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	// Only the socket is made inside, since a dial under Do would hold a thread for as long as its peer is silent.
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		var swapErr error
		err := raw.Control(func(fd uintptr) { swapErr = n.Do(func() error { return remake(int(fd)) }) })
		return errors.Join(err, swapErr)
	}}
	return dialer.DialContext(ctx, network, address)
}

// remake puts a new socket of the calling thread's namespace in the place of one that has not been used.
func remake(fd int) error {
	family, familyErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err := errors.Join(familyErr, kindErr); err != nil {
		return err
	}
	made, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup3(made, fd, unix.O_CLOEXEC), unix.Close(made))
}

func enter(namespace *os.File) error {
	// Control keeps the descriptor open, so a concurrent Close cannot send the thread into whatever reuses its number.
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	var setErr error
	err = raw.Control(func(fd uintptr) { setErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	if err := errors.Join(err, setErr); err != nil {
		return fmt.Errorf("enter network namespace: %w", err)
	}
	return nil
}

// onThread calls leave and then f on a locked thread, and brings the thread home afterwards.
func onThread(leave, f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		defer home.Close()
		if err = leave(); err == nil {
			err = f()
		}
		// A thread that cannot return stays locked, and so ends with this goroutine.
		if enter(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
