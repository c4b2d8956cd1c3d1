package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// parsedManifests bounds the manifests that stay in memory, at some 10 KiB each.
const parsedManifests = 256

// entry is what the store knows of a local snapshot. It is all derived from the disk, at Open and whenever a manifest
// is read, so no crash can leave it wrong. Store.mu guards the fields after the blank line, and the others never change.
type entry struct {
	name string
	// id is "" if the manifest cannot be read.
	id    baseID
	runsc string
	whole bool
	// base is what it needs, and opaque says that there is no telling.
	base          baseID
	opaque, newer bool
	storedBytes   int64
	// stamps are those of the manifest and its digest.
	stamps [2]stamp

	// manifest is nil unless it was read lately.
	manifest *Manifest
	// checked are the stamps that the image had when its checksums were last right.
	checked []stamp
	// copied is the last use of a snapshot that the bucket has too, and zero for any other.
	copied time.Time
}

func newEntry(name, dir, digest string, m *Manifest, stamps [2]stamp) *entry {
	_, files := m.stored()
	e := &entry{
		name: name, id: newBaseID(name, digest), runsc: m.Runsc, whole: m.whole(), base: baseID(m.Base),
		storedBytes: sizeOf(files), stamps: stamps, manifest: m,
	}
	if mark, err := os.Stat(filepath.Join(dir, copyMark)); err == nil {
		e.copied = mark.ModTime()
	}
	return e
}

// readEntry returns an entry even with an error, unless that is ErrNotFound.
func (s *Store) readEntry(name string) (*entry, error) {
	dir := s.path(name)
	stamps := manifestStamps(dir)
	m, digest, err := readManifestIn(dir)
	switch {
	case err == nil:
		return newEntry(name, dir, digest, m, stamps), nil
	case errors.Is(err, ErrNotFound):
		return nil, err
	}
	newer := errors.Is(err, ErrNewerFormat)
	whole := !newer && exists(filepath.Join(dir, imageDir))
	return &entry{name: name, whole: whole, opaque: !whole, newer: newer, stamps: stamps}, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// scan fills the catalog of a store that is not yet in use.
func (s *Store) scan() error {
	names, err := s.ListLocal()
	var group errgroup.Group
	group.SetLimit(4 * runtime.NumCPU())
	for _, name := range names {
		group.Go(func() error {
			// One that cannot be read is reported to whoever loads it.
			if e, _ := s.readEntry(name); e != nil {
				e.manifest = nil
				s.mu.Lock()
				defer s.mu.Unlock()
				s.enter(e)
			}
			return nil
		})
	}
	return errors.Join(err, group.Wait())
}

// lookUp returns a snapshot's entry and manifest, and reads the disk only if either has changed or been forgotten.
func (s *Store) lookUp(name string) (*entry, *Manifest, error) {
	if e, m, _ := s.recall(name); m != nil {
		return e, m, nil
	}
	// Reading under the lock keeps a snapshot that is being deleted from coming back into the catalog.
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.readEntry(name)
	switch old := s.entries[name]; {
	case e == nil:
		s.leave(name)
		return nil, nil, err
	case err == nil && old != nil && old.id == e.id && old.stamps == e.stamps:
		old.manifest = e.manifest
		s.remember(old)
		return old, old.manifest, nil
	}
	s.enter(e)
	return e, e.manifest, err
}

// recall returns what is in memory of a snapshot. The manifest is nil unless it is there and unchanged on disk.
func (s *Store) recall(name string) (e *entry, m *Manifest, checked []stamp) {
	s.mu.Lock()
	if e = s.entries[name]; e != nil {
		m, checked = e.manifest, e.checked
	}
	s.mu.Unlock()
	if m == nil || manifestStamps(s.path(name)) != e.stamps {
		return nil, nil, nil
	}
	return e, m, checked
}

// enter needs s.mu.
func (s *Store) enter(e *entry) {
	s.leave(e.name)
	s.entries[e.name] = e
	if e.base != "" {
		s.needed[e.base]++
	}
	if e.opaque {
		s.opaque++
	}
	if e.manifest != nil {
		s.remember(e)
	}
}

// leave needs s.mu.
func (s *Store) leave(name string) {
	e := s.entries[name]
	if e == nil {
		return
	}
	delete(s.entries, name)
	if e.base != "" {
		decrement(s.needed, e.base)
	}
	if e.opaque {
		s.opaque--
	}
}

func decrement[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}

// remember makes room for an entry's manifest by forgetting the one that was read longest ago. It needs s.mu.
func (s *Store) remember(e *entry) {
	if slices.Contains(s.parsed, e) {
		return
	}
	if s.parsed = append(s.parsed, e); len(s.parsed) > parsedManifests {
		s.parsed[0].manifest = nil
		s.parsed = slices.Delete(s.parsed, 0, 1)
	}
}

// RunscBuilds names the runsc versions that the local snapshots need. With an error the list may be short.
func (s *Store) RunscBuilds() (builds []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.id == "" {
			err = fmt.Errorf("the manifest of snapshot %s cannot be read, so its runsc build is not known", e.name)
		}
		if e.runsc != "" && !slices.Contains(builds, e.runsc) {
			builds = append(builds, e.runsc)
		}
	}
	slices.Sort(builds)
	return builds, err
}
