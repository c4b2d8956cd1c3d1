// Package artifacts owns the sets of fetched artifacts on this machine, and counts the references to each.
//
// A set is a directory with a file, RefFile, that contains the set's id. An owner, which is the directory of a sandbox or
// of a snapshot, refers to a set with a hard link to that file. The link count is therefore a reference count that stays
// right through any crash.
package artifacts

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// RefFile is in a set and in each of its owners.
const RefFile = "artifacts.hold"

// Sets is the directory that has every set. Its parent has the snapshots.
type Sets struct {
	dir     string
	staging staging.Area
	// mu keeps a set from being removed while a reference to it is added.
	mu sync.Mutex
}

// Open creates dir if it is missing.
func Open(dir string, area staging.Area) (*Sets, error) {
	return &Sets{dir: dir, staging: area}, os.MkdirAll(dir, 0o700)
}

// Path returns the directory of the set with an id.
func (s *Sets) Path(id string) string { return filepath.Join(s.dir, id) }

// Create makes an empty set that owner refers to, and returns its directory.
func (s *Sets) Create(owner string) (string, error) {
	id := rand.Text()
	dir := s.Path(id)
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, RefFile), []byte(id), 0o600)
	}
	if err == nil {
		_, err = s.Retain(dir, owner)
	}
	if err != nil {
		return "", errors.Join(fmt.Errorf("make room for artifacts: %w", err), os.RemoveAll(dir))
	}
	return dir, nil
}

// Add moves a downloaded set into place, and has owner refer to it.
func (s *Sets) Add(id, downloaded, owner string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir := s.Path(id)
	if !staging.Exists(filepath.Join(dir, RefFile)) {
		// The remains of a damaged set would make the rename fail.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	// Another snapshot's download may have added the same set meanwhile.
	if err := os.Rename(downloaded, dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return os.Link(filepath.Join(dir, RefFile), filepath.Join(owner, RefFile))
}

// Retain has owner refer to the same set as from, which is an owner or a set. It returns the set's directory, or "" if
// from refers to none.
func (s *Sets) Retain(from, owner string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, err := s.Verify(from)
	if dir == "" {
		return "", err
	}
	if err := os.Link(filepath.Join(dir, RefFile), filepath.Join(owner, RefFile)); err != nil {
		return "", fmt.Errorf("hold artifacts: %w", err)
	}
	return dir, nil
}

// Name has owner refer to a set that need not be here, as it would after a backup that has lost the hard links.
func (s *Sets) Name(id, owner string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ref := filepath.Join(owner, RefFile)
	if err := os.Link(filepath.Join(s.Path(id), RefFile), ref); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.WriteFile(ref, []byte(id), 0o600)
}

// Move gives the reference of from, if it has one, to owner in place of its own.
func (s *Sets) Move(from, owner string) error {
	if err := os.Rename(filepath.Join(from, RefFile), filepath.Join(owner, RefFile)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Of returns the directory of the set that owner refers to, or "" for none.
func (s *Sets) Of(owner string) (string, error) {
	id, err := os.ReadFile(filepath.Join(owner, RefFile))
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	if err == nil {
		err = format.ValidateName(string(id))
	}
	if err != nil {
		return "", fmt.Errorf("read which artifacts are held: %w", err)
	}
	return s.Path(string(id)), nil
}

// Verify is Of, and returns ErrDamaged if the set is missing.
func (s *Sets) Verify(owner string) (string, error) {
	dir, err := s.Of(owner)
	if dir != "" && !staging.Exists(filepath.Join(dir, RefFile)) {
		return "", fmt.Errorf("%w: its artifacts, %s, are missing", format.ErrDamaged, dir)
	}
	return dir, err
}

// Release removes owner's reference, if it has one, and the set if that was the last.
func (s *Sets) Release(owner string) error {
	s.mu.Lock()
	dir, err := s.Of(owner)
	if dir != "" {
		err = os.Remove(filepath.Join(owner, RefFile))
	}
	var trash string
	if err == nil && dir != "" && s.unreferenced(dir) {
		trash, err = s.staging.Trash(dir)
	}
	s.mu.Unlock()
	return errors.Join(err, os.RemoveAll(trash))
}

// RemoveOwner releases owner's reference, and then removes its directory.
func (s *Sets) RemoveOwner(owner string) error {
	return errors.Join(s.Release(owner), os.RemoveAll(owner))
}

// unreferenced reports whether nothing refers to a set. A store that was restored from a backup may have lost its hard
// links, so a link count of one is not enough: no snapshot may name the set either.
func (s *Sets) unreferenced(dir string) bool {
	var st unix.Stat_t
	if err := unix.Stat(filepath.Join(dir, RefFile), &st); err == nil && st.Nlink > 1 {
		return false
	}
	store := filepath.Dir(s.dir)
	snapshots, err := os.ReadDir(store)
	for _, snap := range snapshots {
		if id, _ := os.ReadFile(filepath.Join(store, snap.Name(), RefFile)); string(id) == filepath.Base(dir) {
			return false
		}
	}
	return err == nil
}

// Collect removes the sets that nothing refers to. Call it before the store is in use.
func (s *Sets) Collect() error {
	sets, err := os.ReadDir(s.dir)
	for _, set := range sets {
		if dir := s.Path(set.Name()); s.unreferenced(dir) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}
