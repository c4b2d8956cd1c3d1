package snapshot

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

const (
	// loadTimeout bounds work that goes on after its callers have given up.
	loadTimeout = time.Hour
	// loadLease keeps an image that Load returned, for a restore that is about to open it.
	loadLease = time.Minute
)

// Snapshot is a verified snapshot.
type Snapshot struct {
	Name string
	// Manifest is shared between callers, and must not be changed.
	Manifest   *Manifest
	dir, image string
	base       format.ID
}

// ImageDir is where runsc restores from.
func (s *Snapshot) ImageDir() string { return s.image }

// Holder is the directory that keeps the packs of the snapshot's trees.
func (s *Snapshot) Holder() string { return s.dir }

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
	s.images.Lease(name, loadLease)
	return snap, nil
}

// Acquire is Load, with the image safe from eviction until release, which can be repeated and may remove files.
func (s *Store) Acquire(ctx context.Context, name string) (snap *Snapshot, release func(), err error) {
	defer wrap(&err, "snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, nil, err
	}
	release = s.catalog.Pin(name)
	for err == nil {
		if snap = s.unchanged(name); snap == nil {
			snap, err = s.await(ctx, &s.loads, name, s.prepare)
		}
		if snap != nil {
			return snap, release, nil
		}
	}
	release()
	return nil, nil, err
}

// await prepares a snapshot. Concurrent callers share the work, and each may stop waiting without ending it. A caller that
// waited for another's work gets no snapshot and must look again, because the image may have been evicted before that
// caller pinned it.
func (s *Store) await(ctx context.Context, work *singleflight.Group, name string,
	prepare func(context.Context, string) (*Snapshot, error),
) (*Snapshot, error) {
	var own *Snapshot
	result := work.DoChan(name, func() (_ any, err error) {
		defer s.catalog.Pin(name)()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		own, err = prepare(ctx, name)
		return nil, err
	})
	select {
	case outcome := <-result:
		return own, outcome.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *Store) snapshotOf(e *catalog.Entry, m *Manifest) *Snapshot {
	snap := &Snapshot{Name: e.Name, Manifest: m, dir: s.catalog.Path(e.Name), image: s.images.Path(e.Name), base: e.Base}
	if e.Whole {
		snap.image, snap.base = filepath.Join(snap.dir, format.ImageDir), e.ID
	}
	return snap
}

// unchanged is the fast path, and costs one stat for each file. It returns nil unless the snapshot is as it was when last
// verified.
func (s *Store) unchanged(name string) *Snapshot {
	e, m, verified := s.catalog.Cached(name)
	if verified == nil {
		return nil
	}
	snap := s.snapshotOf(e, m)
	if stamps, err := format.Stamps(snap.image, m.Files); err != nil || !slices.Equal(stamps, verified) {
		return nil
	}
	if _, err := s.artifacts.Verify(snap.dir); err != nil || s.packs.Check(snap.dir, m.Packs()) != nil {
		return nil
	}
	return snap
}

// prepare makes a snapshot ready to restore, from the bucket if it is not here or its copy is damaged.
func (s *Store) prepare(ctx context.Context, name string) (*Snapshot, error) {
	snap, err := s.prepareMemory(ctx, name)
	if err == nil {
		err = s.packs.Hold(ctx, "", snap.dir, snap.Manifest.Packs())
	}
	if err != nil {
		return nil, err
	}
	return snap, nil
}

func (s *Store) prepareMemory(ctx context.Context, name string) (*Snapshot, error) {
	snap, err := s.prepareLocal(ctx, name)
	if s.bucket == nil {
		return snap, err
	}
	switch {
	case errors.Is(err, ErrDamaged) && !errors.As(err, new(baseError)) && s.catalog.IsCopy(name):
		downloadErr := s.download(ctx, name, s.fetch, s.catalog.Replace)
		if errors.Is(downloadErr, ErrNotFound) {
			return nil, err
		}
		err = downloadErr
	case errors.Is(err, ErrNotFound):
		if err = s.download(ctx, name, s.fetch, s.catalog.Add); errors.Is(err, ErrExists) {
			// The copy that got there first may be one of AcquireFiles, which has no memory.
			return s.prepareMemory(ctx, name)
		}
	default:
		return snap, err
	}
	if err != nil {
		return nil, err
	}
	return s.prepareLocal(ctx, name)
}

func (s *Store) prepareLocal(ctx context.Context, name string) (*Snapshot, error) {
	e, m, err := s.catalog.Lookup(name)
	if err != nil {
		return nil, err
	}
	snap := s.snapshotOf(e, m)
	if _, err := s.artifacts.Verify(snap.dir); err != nil {
		return nil, err
	}
	err = s.catalog.Verify(e, func(trusted []format.Stamp) ([]format.Stamp, error) {
		return format.VerifyIn(filepath.Dir(snap.image), filepath.Base(snap.image), m.Files, trusted)
	})
	if !e.Whole && errors.Is(err, ErrDamaged) {
		err = s.expand(ctx, e, m)
	}
	if err != nil {
		return nil, err
	}
	return snap, nil
}
