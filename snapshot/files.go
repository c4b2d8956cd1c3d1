package snapshot

import (
	"context"
	"errors"
	"os"

	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// AcquireFiles is Acquire for a caller that needs only the manifest and the packs. It works when the memory or its base
// is damaged or missing, and the result's ImageDir must not be used. If the artifacts are lost, that is an error only in
// RetainArtifacts.
func (s *Store) AcquireFiles(ctx context.Context, name string) (snap *Snapshot, release func(), err error) {
	defer wrap(&err, "snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, nil, err
	}
	release = s.catalog.Pin(name)
	for snap == nil && err == nil {
		snap, err = s.await(ctx, &s.fileLoads, name, s.prepareFiles)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return snap, release, nil
}

func (s *Store) prepareFiles(ctx context.Context, name string) (*Snapshot, error) {
	e, m, err := s.catalog.Lookup(name)
	if s.Shared() && (errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) && s.catalog.IsCopy(name)) {
		add := s.catalog.Add
		if errors.Is(err, ErrDamaged) {
			add = s.catalog.ReplaceUnverified
		}
		switch failure := s.download(ctx, name, s.fetchWithoutMemory, add); {
		case failure == nil || errors.Is(failure, ErrExists):
			e, m, err = s.catalog.Lookup(name)
		case !errors.Is(failure, ErrNotFound):
			err = failure
		}
	}
	if err != nil {
		return nil, err
	}
	snap := s.snapshotOf(e, m)
	if err := s.packs.Hold(ctx, "", snap.dir, m.Packs()); err != nil {
		return nil, err
	}
	if _, err := s.artifacts.Verify(snap.dir); errors.Is(err, ErrDamaged) && s.Shared() {
		if err := s.refetchArtifacts(ctx, snap); err != nil && !format.MissingOrDamaged(err) {
			return nil, err
		}
	}
	return snap, nil
}

// fetchWithoutMemory makes a copy that Acquire takes for a damaged one, and so replaces with a complete one.
func (s *Store) fetchWithoutMemory(ctx context.Context, name, dir string) (*catalog.Entry, error) {
	m, digest, err := s.bucket.FetchManifest(ctx, name, dir)
	if err != nil {
		return nil, err
	}
	if err := s.fetchPacks(ctx, m, dir); err != nil {
		return nil, err
	}
	id, err := s.bucket.ArtifactsID(ctx, name)
	if id != "" {
		err = s.artifacts.Name(id, dir)
	}
	if err != nil && !errors.Is(err, ErrDamaged) {
		return nil, err
	}
	if err := catalog.MarkCopy(dir); err != nil {
		return nil, err
	}
	return catalog.NewEntry(name, digest, dir, m, nil), nil
}

// refetchArtifacts downloads the artifacts of a snapshot that is here without them.
func (s *Store) refetchArtifacts(ctx context.Context, snap *Snapshot) error {
	owner := s.staging.NewPath()
	if err := os.Mkdir(owner, 0o700); err != nil {
		return err
	}
	err := s.fetchArtifacts(ctx, snap.Name, owner)
	if err == nil {
		err = s.artifacts.Move(owner, snap.dir)
	}
	return errors.Join(err, s.artifacts.RemoveOwner(owner))
}
