package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// loadTimeout bounds work that goes on after its callers have given up.
const loadTimeout = time.Hour

// Snapshot is a verified snapshot.
type Snapshot struct {
	Name string
	// Manifest is shared between callers, and must not be changed.
	Manifest   *Manifest
	dir, image string
	base       baseID
}

// ImageDir is where runsc restores from.
func (s *Snapshot) ImageDir() string { return s.image }

// Base is a token for what this snapshot's descendants should be stored against: itself if it is whole, and otherwise
// its own base, if it has one. It is plain text, and stays valid across restarts.
func (s *Snapshot) Base() string { return string(s.base) }

// Load returns a snapshot whose image matches its checksums, and stays for at least a minute unless it is deleted. A
// damaged one is left as it is, unless it is only a copy of the bucket's.
func (s *Store) Load(ctx context.Context, name string) (*Snapshot, error) {
	snap, release, err := s.Acquire(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	s.mu.Lock()
	defer s.mu.Unlock()
	if image := s.images[name]; image != nil {
		image.leased = time.Now().Add(loadLease)
	}
	return snap, nil
}

// Acquire is Load, with the image safe from eviction until release, which can be repeated and may remove files.
func (s *Store) Acquire(ctx context.Context, name string) (snap *Snapshot, release func(), err error) {
	defer wrap(&err, "snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, nil, err
	}
	release = s.pin(name)
	for err == nil {
		if snap = s.unchanged(name); snap == nil {
			snap, err = s.await(ctx, name)
		}
		if snap != nil {
			return snap, release, nil
		}
	}
	release()
	return nil, nil, err
}

// await prepares a snapshot. Callers that want the same one share the work, and any may give up on it alone. One that
// joined another's work gets no snapshot and must look again: the image may have been evicted before it was pinned.
func (s *Store) await(ctx context.Context, name string) (*Snapshot, error) {
	var own *Snapshot
	result := s.flights.DoChan("load "+name, func() (_ any, err error) {
		defer s.pin(name)()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		own, err = s.prepare(ctx, name)
		return nil, err
	})
	select {
	case outcome := <-result:
		return own, outcome.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// pin notes a use of a snapshot, and keeps its cached image and its local copy until the result is called.
func (s *Store) pin(name string) (unpin func()) {
	now := time.Now()
	s.mu.Lock()
	s.pins[name]++
	if image := s.images[name]; image != nil {
		image.used = now
	}
	e := s.entries[name]
	copied := e != nil && !e.copied.IsZero()
	if copied {
		e.copied = now
	}
	s.mu.Unlock()
	if copied {
		_ = os.Chtimes(filepath.Join(s.path(name), copyMark), time.Time{}, now) // Only the order of eviction rests on it.
	}
	return sync.OnceFunc(func() {
		s.mu.Lock()
		decrement(s.pins, name)
		over := s.imageBytes > s.imageLimit
		s.mu.Unlock()
		if over {
			s.trimImages(0)
		}
	})
}

func (s *Store) snapshotOf(e *entry, m *Manifest) *Snapshot {
	snap := &Snapshot{Name: e.name, Manifest: m, dir: s.path(e.name), image: s.imagePath(e.name), base: e.base}
	if e.whole {
		snap.image, snap.base = filepath.Join(snap.dir, imageDir), e.id
	}
	return snap
}

// unchanged returns a snapshot that is as it was when last checked, for one stat of each file, and otherwise nil.
func (s *Store) unchanged(name string) *Snapshot {
	e, m, checked := s.recall(name)
	if checked == nil {
		return nil
	}
	snap := s.snapshotOf(e, m)
	if stamps, err := stampsOf(os.Stat, snap.image, m.Files); err != nil || !slices.Equal(stamps, checked) {
		return nil
	}
	if _, err := s.presentSet(snap.dir); err != nil {
		return nil
	}
	return snap
}

// prepare makes a snapshot ready to restore, from the bucket if it is not here or its copy is damaged.
func (s *Store) prepare(ctx context.Context, name string) (*Snapshot, error) {
	snap, err := s.prepareLocal(ctx, name)
	if s.bucket == nil {
		return snap, err
	}
	switch {
	case errors.Is(err, ErrDamaged) && !errors.As(err, new(baseError)) && exists(filepath.Join(s.path(name), copyMark)):
		failure := s.download(ctx, name, s.replace)
		if errors.Is(failure, ErrNotFound) {
			return nil, err
		}
		err = failure
	case errors.Is(err, ErrNotFound):
		err = s.download(ctx, name, s.install)
	default:
		return snap, err
	}
	if err != nil {
		return nil, err
	}
	return s.prepareLocal(ctx, name)
}

func (s *Store) prepareLocal(ctx context.Context, name string) (*Snapshot, error) {
	e, m, err := s.lookUp(name)
	if err != nil {
		return nil, err
	}
	snap := s.snapshotOf(e, m)
	if _, err := s.presentSet(snap.dir); err != nil {
		return nil, err
	}
	err = s.recheck(e, func(trusted []stamp) ([]stamp, error) {
		return verifyIn(filepath.Dir(snap.image), filepath.Base(snap.image), m.Files, trusted)
	})
	if !e.whole && errors.Is(err, ErrDamaged) {
		err = s.expand(ctx, e, m)
	}
	if err != nil {
		return nil, err
	}
	return snap, nil
}

// recheck verifies an entry's image, and notes the stamps that spare the next call the reading.
func (s *Store) recheck(e *entry, verify func(trusted []stamp) ([]stamp, error)) error {
	s.mu.Lock()
	trusted := e.checked
	s.mu.Unlock()
	stamps, err := verify(trusted)
	s.mu.Lock()
	defer s.mu.Unlock()
	e.checked = stamps
	return err
}
