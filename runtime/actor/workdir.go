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

// workDir is a sandbox's directory, which is locked for as long as its process lives.
//
// On disk it holds only gVisor's unnamed files for what the containers write. Everything else, mounts included, is in
// a tmpfs below it, so one unmount removes it all, a full disk does not disturb it, and a reboot leaves none of it.
type workDir struct {
	id   string
	path string
	lock *os.File
}

const idBytes = 8

func (w *workDir) runtime(elem ...string) string {
	return filepath.Join(w.path, "run", filepath.Join(elem...))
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

func newWorkDir(parent string) (_ *workDir, err error) {
	// The parent's lock keeps claimOrphans from seeing the directory before it has its own.
	parentLock, err := lockDir(parent, unix.LOCK_SH)
	if err != nil {
		return nil, fmt.Errorf("make a sandbox's directory: %w", err)
	}
	defer parentLock.Close()

	id := make([]byte, idBytes)
	_, _ = rand.Read(id) // Never fails.
	w := &workDir{id: hex.EncodeToString(id)}
	w.path = filepath.Join(parent, w.id)
	if err = os.MkdirAll(w.runtime(), 0o700); err == nil {
		w.lock, err = lockDir(w.path, unix.LOCK_EX)
	}
	crash.At(crash.DirectoryMade)
	if err == nil {
		err = os.NewSyscallError("mount tmpfs", unix.Mount("sluice", w.runtime(), "tmpfs", 0, "mode=0700,size=64m"))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a sandbox's directory: %w", err), w.remove())
	}
	return w, nil
}

// claimOrphans locks and returns the directories that nobody holds.
func claimOrphans(parent string) ([]*workDir, error) {
	parentLock, err := lockDir(parent, unix.LOCK_EX)
	if err != nil {
		return nil, fmt.Errorf("look for orphaned sandboxes: %w", err)
	}
	defer parentLock.Close()
	ids, err := parentLock.Readdirnames(0)
	var orphans []*workDir
	for _, id := range ids {
		if raw, err := hex.DecodeString(id); err != nil || len(raw) != idBytes {
			continue
		}
		w := &workDir{id: id, path: filepath.Join(parent, id)}
		if lock, err := lockDir(w.path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			w.lock = lock
			orphans = append(orphans, w)
		}
	}
	return orphans, err
}

// remove can be repeated.
func (w *workDir) remove() error {
	err := unix.Unmount(w.runtime(), unix.MNT_DETACH)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", w.runtime(), err)
	}
	if err := os.RemoveAll(w.path); err != nil {
		return err
	}
	w.lock.Close()
	return nil
}
