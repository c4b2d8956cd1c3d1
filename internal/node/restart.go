package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const restartTimeout = 2 * time.Minute

// RestartUnit has the node's systemd restart a unit. It needs the node's PID namespace.
func (n Node) RestartUnit(ctx context.Context, unit string) error {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	// The node's own shell finds the node's own systemctl.
	command := exec.CommandContext(ctx, "/bin/sh", "-c", `exec systemctl restart -- "$0"`, unit)
	command.Env, command.Dir = []string{"PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "SYSTEMD_IGNORE_CHROOT=1"}, "/"
	command.SysProcAttr = &syscall.SysProcAttr{Chroot: n.Root}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl restart %s: %w: %s; on a node without systemd, choose another --restart", unit, err, bytes.TrimSpace(output))
	}
	n.Tell("restarted " + unit)
	return nil
}

// RestartListener ends the process that listens at a socket of the node, and waits for the node's supervisor to start
// another. It needs the node's PID namespace.
func (n Node) RestartListener(ctx context.Context, socket string) error {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	name, err := n.resolve(socket)
	if err != nil {
		return err
	}
	old, err := listenerOf(name)
	if err != nil {
		return fmt.Errorf("find the process at %s: %w", socket, err)
	}
	if err := unix.Kill(old, unix.SIGTERM); err != nil {
		return fmt.Errorf("signal process %d: %w", old, err)
	}
	for {
		if pid, err := listenerOf(name); err == nil && pid != old {
			n.Tell("restarted containerd")
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("no new process listens at %s: start containerd on the node: %w", socket, ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func listenerOf(socket string) (pid int, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	if peer.Pid <= 1 {
		return 0, errors.New("it belongs to the init process, or to another PID namespace: run this with hostPID, or choose another --restart")
	}
	return int(peer.Pid), nil
}
