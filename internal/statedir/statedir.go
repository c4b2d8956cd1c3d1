// Package statedir owns the layout of the state directory.
package statedir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is the absolute path of a state directory.
type Dir string

// What the state directory holds.
const (
	ControlSocket  = "sluice.sock"
	WorkerSocket   = "worker.sock"
	Store          = "store.db"
	Authority      = "authority"
	Trust          = "trust"
	Images         = "images"
	Snapshots      = "snapshots"
	Workspaces     = "workspaces"
	Builds         = "gvisor-builds"
	Records        = "records"
	ModelCallerKey = "model-caller.key"
	ModelUsage     = "model-usage"
	// SnapshotKeyID records which key last encrypted, wherever that key is kept.
	SnapshotKey   = "snapshot.key"
	SnapshotKeyID = "snapshot-key-id"
	// The daemon's sandboxes are apart from those of `sluice run`, so that each collects only its own orphans.
	Sandboxes = "sandboxes"
	Runs      = "runs"
	// SelfCheck is doctor's. Its name is as long as that of Sandboxes, so that paths in it meet the same limits.
	SelfCheck = "selfcheck"

	lockFile = "daemon.lock"
)

// Path is the path of something that the directory holds.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Create makes the directory, unless it exists.
func (d Dir) Create() error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return fmt.Errorf("%w: choose another directory with --state-dir", err)
	}
	return nil
}

// LockWait is how long to wait for a lock of a process that may just have died. A child that it was starting has all of
// its open files, and so its locks and listeners, until the child has loaded its program.
const LockWait = 3 * time.Second

// Lock creates the state directory, and makes this process the only one with a worker in it. The descriptor is never
// closed, so that the lock lasts as long as the process's hold on any sandbox.
func (d Dir) Lock() error {
	if err := d.Create(); err != nil {
		return err
	}
	fd, err := unix.Open(d.Path(lockFile), unix.O_RDONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("lock %s: %w", d.Path(lockFile), err)
	}
	for deadline := time.Now().Add(LockWait); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return nil
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", d.Path(lockFile), err)
		}
	}
	return fmt.Errorf("another Sluice daemon is using %s: stop that one, or choose another --state-dir", d)
}
