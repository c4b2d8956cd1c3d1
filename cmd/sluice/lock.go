package main

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const lockFile = "daemon.lock"

// lockState makes this process the only one with a worker in the state directory. The descriptor is never closed, so
// that the lock lasts as long as the process's hold on any sandbox.
func lockState(g *globals) error {
	fd, err := unix.Open(g.path(lockFile), unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another Sluice daemon is using %s: stop that one, or choose another --state-dir", g.stateDir)
	}
	if err != nil {
		return fmt.Errorf("lock %s: %w", g.path(lockFile), err)
	}
	return nil
}
