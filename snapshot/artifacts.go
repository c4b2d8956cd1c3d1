package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// holdFile names a set of artifacts. The set has one, and each holder has a hard link to it, so the link count is a
// reference count that no crash can get wrong.
const holdFile = "artifacts.hold"

// Artifacts is a directory of fetched artifacts, shared by the sandbox that fetched them and by every snapshot and
// sandbox that descends from it. It is removed when the last of those lets go.
type Artifacts struct {
	Dir    string
	holder string
}

// NewArtifacts makes an empty set, held by the directory holder, which is on the store's file system.
func (s *Store) NewArtifacts(holder string) (*Artifacts, error) {
	id := rand.Text()
	a := &Artifacts{Dir: filepath.Join(s.dir, artifactsDir, id), holder: holder}
	err := os.Mkdir(a.Dir, 0o700)
	if err == nil {
		err = os.WriteFile(filepath.Join(a.Dir, holdFile), []byte(id), 0o600)
	}
	if err == nil {
		_, err = s.holdArtifacts(a.Dir, holder)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make room for artifacts: %w", err), os.RemoveAll(a.Dir))
	}
	return a, nil
}

// Sync makes the set durable, once it is filled.
func (a *Artifacts) Sync() error {
	if err := errors.Join(syncTree(a.Dir), syncPath(filepath.Dir(a.Dir))); err != nil {
		return fmt.Errorf("store artifacts: %w", err)
	}
	return nil
}

// HoldArtifacts lets the directory holder keep a snapshot's artifacts. It returns nil if the snapshot has none.
func (s *Store) HoldArtifacts(snap *Snapshot, holder string) (*Artifacts, error) {
	return s.holdArtifacts(snap.dir, holder)
}

func (s *Store) holdArtifacts(from, holder string) (*Artifacts, error) {
	s.artifacts.Lock()
	defer s.artifacts.Unlock()
	dir, err := s.presentSet(from)
	if dir == "" {
		return nil, err
	}
	if err := os.Link(filepath.Join(dir, holdFile), filepath.Join(holder, holdFile)); err != nil {
		return nil, fmt.Errorf("hold artifacts: %w", err)
	}
	return &Artifacts{Dir: dir, holder: holder}, nil
}

// presentSet is heldBy, and gives ErrDamaged for a set that is missing.
func (s *Store) presentSet(holder string) (string, error) {
	dir, err := s.heldBy(holder)
	if dir != "" && !exists(filepath.Join(dir, holdFile)) {
		return "", fmt.Errorf("%w: its artifacts, %s, are missing", ErrDamaged, dir)
	}
	return dir, err
}

// heldBy returns the set that holder keeps, or "" for none.
func (s *Store) heldBy(holder string) (string, error) {
	id, err := os.ReadFile(filepath.Join(holder, holdFile))
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	if err == nil {
		err = ValidateName(string(id))
	}
	if err != nil {
		return "", fmt.Errorf("read which artifacts are held: %w", err)
	}
	return filepath.Join(s.dir, artifactsDir, string(id)), nil
}

// ReleaseArtifacts ends holder's hold, if it has one.
func (s *Store) ReleaseArtifacts(holder string) error {
	s.artifacts.Lock()
	dir, err := s.heldBy(holder)
	if dir != "" {
		err = os.Remove(filepath.Join(holder, holdFile))
	}
	var doomed string
	if err == nil && dir != "" && unheld(dir) {
		doomed, err = s.condemn(dir)
	}
	s.artifacts.Unlock()
	return errors.Join(err, os.RemoveAll(doomed))
}

// unheld is true of a set that only its own hold file links to. A copy of the store that lost its hard links looks the
// same, so a link count of one is believed only where no snapshot names the set.
func unheld(dir string) bool {
	var st unix.Stat_t
	if err := unix.Stat(filepath.Join(dir, holdFile), &st); err == nil && st.Nlink > 1 {
		return false
	}
	store := filepath.Dir(filepath.Dir(dir))
	snapshots, err := os.ReadDir(store)
	for _, snap := range snapshots {
		if id, _ := os.ReadFile(filepath.Join(store, snap.Name(), holdFile)); string(id) == filepath.Base(dir) {
			return false
		}
	}
	return err == nil
}

func (s *Store) collectArtifacts() error {
	sets, err := os.ReadDir(filepath.Join(s.dir, artifactsDir))
	for _, set := range sets {
		if dir := filepath.Join(s.dir, artifactsDir, set.Name()); unheld(dir) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}
