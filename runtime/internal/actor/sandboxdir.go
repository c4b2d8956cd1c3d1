package actor

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/crash"
)

// sandboxDir is a sandbox's directory, which is locked (flock) for as long as its process lives. Its fields do not change.
//
// On disk it holds only the containers' files, unless those are kept for an actor. Everything else, mounts included, is in
// a tmpfs below it, so one unmount removes it all, a full disk does not disturb it, and a reboot leaves none of it.
type sandboxDir struct {
	id   string
	path string
	lock *os.File
}

const idBytes = 8

func (d *sandboxDir) runtime(elem ...string) string {
	return filepath.Join(d.path, "run", filepath.Join(elem...))
}

func lockDir(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func newSandboxDir(parent string) (_ *sandboxDir, err error) {
	// The parent's lock keeps claimOrphans from seeing the directory before it has its own.
	parentLock, err := lockDir(parent, unix.LOCK_SH)
	if err != nil {
		return nil, fmt.Errorf("make a sandbox's directory: %w", err)
	}
	defer parentLock.Close()

	id := make([]byte, idBytes)
	_, _ = rand.Read(id) // Never fails.
	d := &sandboxDir{id: hex.EncodeToString(id)}
	d.path = filepath.Join(parent, d.id)
	if err = os.MkdirAll(d.runtime(), 0o700); err == nil {
		d.lock, err = lockDir(d.path, unix.LOCK_EX)
	}
	crash.At(crash.DirectoryMade)
	if err == nil {
		err = os.NewSyscallError("mount tmpfs", unix.Mount("sluice", d.runtime(), "tmpfs", 0, "mode=0700,size=64m"))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a sandbox's directory: %w", err), d.remove())
	}
	return d, nil
}

// claimOrphans locks and returns the directories that nobody holds.
func claimOrphans(parent string) ([]*sandboxDir, error) {
	parentLock, err := lockDir(parent, unix.LOCK_EX)
	if err != nil {
		return nil, fmt.Errorf("look for orphaned sandboxes: %w", err)
	}
	defer parentLock.Close()
	ids, err := parentLock.Readdirnames(0)
	var orphans []*sandboxDir
	for _, id := range ids {
		if raw, err := hex.DecodeString(id); err != nil || len(raw) != idBytes {
			continue
		}
		d := &sandboxDir{id: id, path: filepath.Join(parent, id)}
		if lock, err := lockDir(d.path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			d.lock = lock
			orphans = append(orphans, d)
		}
	}
	return orphans, err
}

// unmount can be repeated.
func (d *sandboxDir) unmount() error {
	err := unix.Unmount(d.runtime(), unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", d.runtime(), err)
	}
	return nil
}

// remove can be repeated.
func (d *sandboxDir) remove() error {
	if err := d.unmount(); err != nil {
		return err
	}
	if err := os.RemoveAll(d.path); err != nil {
		return err
	}
	d.lock.Close()
	return nil
}

func (d *sandboxDir) discarded() bool {
	_, err := os.Lstat(filepath.Join(d.path, discardFile))
	return err == nil
}

func (d *sandboxDir) mounted() bool {
	var outer, inner unix.Stat_t
	return unix.Stat(d.path, &outer) == nil && unix.Stat(d.runtime(), &inner) == nil && outer.Dev != inner.Dev
}
