package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"
)

// Errors of a Store.
var (
	ErrNotFound = errors.New("it does not exist")
	ErrExists   = errors.New("it already exists")
	// ErrUnavailable means that the bucket did not answer as it should, which may pass.
	ErrUnavailable = errors.New("the snapshot store is unavailable")
	ErrDamaged     = errors.New("it is damaged")
)

// Names that begin with a dot are the store's own.
const (
	stagingDir   = ".staging"
	artifactsDir = ".artifacts"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// ValidateName reports a name that is unfit for a directory.
func ValidateName(name string) error {
	if !validName.MatchString(name) || len(name) > 128 {
		return fmt.Errorf("%q is not 1 to 128 letters, digits, dots, dashes and underscores that begin with a letter or digit", name)
	}
	return nil
}

// Store is a directory of snapshots, used by one process at a time. A snapshot appears and disappears by a rename, so
// a crash leaves each one whole or absent.
type Store struct {
	dir string
	// bucket is nil unless the store is shared.
	bucket     *Bucket
	cacheBytes int64
	downloads  singleflight.Group

	// mu guards verified, and orders taking a hold on artifacts against collecting them.
	mu sync.Mutex
	// verified holds the files whose checksums were right, as they were then. One that has not changed is not read again.
	verified map[string][]stamp
}

// Snapshot is a verified snapshot.
type Snapshot struct {
	Name     string
	Manifest *Manifest
	dir      string
}

// ImageDir is where runsc restores from.
func (s *Snapshot) ImageDir() string { return filepath.Join(s.dir, imageDir) }

// Open opens the store in dir, and discards what an earlier process had not published.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir, verified: map[string][]stamp{}}
	err := errors.Join(
		os.RemoveAll(filepath.Join(dir, stagingDir)),
		os.MkdirAll(filepath.Join(dir, stagingDir), 0o700),
		os.MkdirAll(filepath.Join(dir, artifactsDir), 0o700),
	)
	if err == nil {
		err = s.collectArtifacts()
	}
	if err != nil {
		return nil, fmt.Errorf("open the snapshot store: %w", err)
	}
	return s, nil
}

// Load returns a snapshot whose files match their checksums. A damaged one is left as it is, unless it is only
// a copy of the bucket's.
func (s *Store) Load(ctx context.Context, name string) (_ *Snapshot, err error) {
	defer wrap(&err, "snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, err
	}
	isCopy := s.touch(name)
	snap, err := s.loadLocal(name)
	if isCopy && errors.Is(err, ErrDamaged) {
		err = errors.Join(s.deleteLocal(name), ErrNotFound)
	}
	if s.bucket == nil || !errors.Is(err, ErrNotFound) {
		return snap, err
	}
	if err := s.download(ctx, name); err != nil {
		return nil, err
	}
	return s.loadLocal(name)
}

func (s *Store) loadLocal(name string) (_ *Snapshot, err error) {
	snap := &Snapshot{Name: name, dir: filepath.Join(s.dir, name)}
	if _, err := os.Stat(snap.dir); errors.Is(err, os.ErrNotExist) {
		return nil, ErrNotFound
	}
	if snap.Manifest, err = readManifest(snap.dir); err != nil {
		return nil, err
	}
	if err := s.verify(snap); err != nil {
		return nil, err
	}
	return snap, nil
}

// List names the published snapshots. One whose upload was cut short is not among them, though Delete removes it.
func (s *Store) List(ctx context.Context) ([]string, error) {
	names, err := s.ListLocal()
	if err != nil || s.bucket == nil {
		return names, err
	}
	objects, err := s.bucket.list(ctx, sharedSnapshots)
	if err != nil {
		return nil, fmt.Errorf("list snapshots: %w", err)
	}
	for _, object := range objects {
		if name, whole := strings.CutSuffix(object, "/"+digestFile); whole {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// ListLocal names the snapshots that are on this machine.
func (s *Store) ListLocal() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, fmt.Errorf("list snapshots: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Delete removes a snapshot. A sandbox that is still loading it has its files open and is not disturbed. Deleting what
// is gone succeeds.
func (s *Store) Delete(ctx context.Context, name string) (err error) {
	defer wrap(&err, "delete snapshot", name)
	if err := ValidateName(name); err != nil {
		return err
	}
	if s.bucket != nil {
		if err := s.deleteShared(ctx, name); err != nil {
			return err
		}
	}
	return s.deleteLocal(name)
}

func (s *Store) deleteLocal(name string) error {
	s.mu.Lock()
	delete(s.verified, name)
	s.mu.Unlock()
	doomed := s.stagingPath()
	if err := os.Rename(filepath.Join(s.dir, name), doomed); err != nil {
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	}
	return s.discard(doomed)
}

func (s *Store) discard(dir string) error {
	return errors.Join(s.ReleaseArtifacts(dir), os.RemoveAll(dir))
}

func wrap(err *error, action, name string) {
	if *err != nil {
		*err = fmt.Errorf("%s %s: %w", action, name, *err)
	}
}
