package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// fetcher downloads a snapshot, without its base, into a new directory.
type fetcher func(ctx context.Context, name, dir string) (*catalog.Entry, error)

// download makes a local copy of a snapshot, and calls add to put it in the catalog. It returns ErrExists if another copy
// got there first.
func (s *Store) download(ctx context.Context, name string, fetch fetcher, add func(e *catalog.Entry, dir string) error) error {
	dir := s.staging.NewPath()
	e, err := fetch(ctx, name, dir)
	if err == nil {
		err = add(e, dir)
	}
	_ = s.catalog.TrimCopies(s.copyLimit) // A failure to trim is no reason to fail the download.
	return errors.Join(err, s.catalog.RemoveDir(dir))
}

func (s *Store) fetch(ctx context.Context, name, dir string) (*catalog.Entry, error) {
	m, digest, err := s.bucket.FetchManifest(ctx, name, dir)
	if err != nil {
		return nil, err
	}
	_, files := m.Stored()
	s.images.FreeDisk(format.SizeOf(files))
	var verified []format.Stamp
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.fetchArtifacts(ctx, name, dir) })
	group.Go(func() error { return s.fetchPacks(ctx, m, dir) })
	group.Go(func() (err error) {
		verified, err = s.bucket.FetchFiles(ctx, format.NewID(name, digest), m, dir)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := catalog.MarkCopy(dir); err != nil {
		return nil, err
	}
	return catalog.NewEntry(name, digest, dir, m, verified), nil
}

// fetchPacks has holder keep a snapshot's packs, and downloads those that are not here.
func (s *Store) fetchPacks(ctx context.Context, m *Manifest, holder string) error {
	if bytes := s.catalog.NewPackBytes(m); bytes > 0 {
		s.FreeDisk(bytes)
	}
	return s.packs.Hold(ctx, "", holder, m.Packs())
}

// fetchArtifacts has owner refer to the artifacts of a snapshot in the bucket, and downloads them unless they are here.
func (s *Store) fetchArtifacts(ctx context.Context, name, owner string) error {
	id, err := s.bucket.ArtifactsID(ctx, name)
	if id == "" {
		return err
	}
	if dir, err := s.artifacts.Retain(s.artifacts.Path(id), owner); dir != "" || err != nil {
		return err
	}
	work := s.staging.NewPath()
	defer os.RemoveAll(work)
	if err := s.bucket.FetchArtifacts(ctx, name, id, work); err != nil {
		return err
	}
	return s.artifacts.Add(id, filepath.Join(work, id), owner)
}

// downloadBase fetches a base that is missing or damaged here. The caller retains it.
func (s *Store) downloadBase(ctx context.Context, id format.ID) error {
	_, err, _ := s.baseDownloads.Do(string(id), func() (any, error) {
		// If the base still has its name, load it by that, so that one copy serves as a base and for its own restores.
		digest, err := s.bucket.Digest(ctx, id.Name())
		if errors.Is(err, ErrUnavailable) {
			return nil, err
		}
		if digest == id.Digest() {
			snap, err := s.Load(ctx, id.Name())
			// OpenBase prefers a hidden copy. So if there is one, it is the damaged one and must be replaced.
			if err == nil && snap.base == id && !s.catalog.HasHidden(id) || errors.Is(err, ErrUnavailable) {
				return nil, err
			}
		}
		dir := s.staging.NewPath()
		defer os.RemoveAll(dir)
		verified, err := s.bucket.FetchBase(ctx, id, dir, s.images.FreeDisk)
		if err != nil {
			return nil, err
		}
		return nil, s.catalog.AddHidden(id, dir, verified)
	})
	return err
}
