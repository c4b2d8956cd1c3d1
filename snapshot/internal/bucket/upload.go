package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// Local is a snapshot on this machine, with what it depends on.
type Local struct {
	Name     string
	Dir      *os.Root
	Manifest *format.Manifest
	// BaseDir is the directory of the snapshot Base. It is Dir for a whole snapshot, and nil if the deltas have no base.
	Base    format.ID
	BaseDir *os.Root
	// ArtifactsDir is "" if it has no artifacts.
	ArtifactsDir string
	// VerifyPack reads one of its packs for damage.
	VerifyPack func(format.Pack) error
}

// Upload stores all of a snapshot but its digest, so it stays incomplete until Commit.
func (b *Bucket) Upload(ctx context.Context, snap Local) error {
	switch _, err := b.Digest(ctx, snap.Name); {
	case err == nil, errors.Is(err, format.ErrDamaged):
		return format.ErrExists
	case !errors.Is(err, blob.ErrNotFound):
		return err
	}
	remote := b.snapshot(snap.Name)
	if err := uploadWhole(ctx, remote, snap.Dir, format.ManifestFile); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return uploadFiles(ctx, remote, snap.Dir, format.DeltaDir, snap.Manifest.Deltas) })
	group.Go(func() error { return b.retainPacks(ctx, snap) })
	if snap.ArtifactsDir != "" {
		group.Go(func() error { return b.retainArtifacts(ctx, snap) })
	}
	if snap.BaseDir != nil {
		group.Go(func() error { return b.retainBase(ctx, snap) })
	}
	return group.Wait()
}

// Commit completes an uploaded snapshot.
func (b *Bucket) Commit(ctx context.Context, snap Local) error {
	if err := b.plain.refuse(snap.Name); err != nil {
		return err
	}
	return uploadWhole(ctx, b.snapshot(snap.Name), snap.Dir, format.DigestFile)
}

func (b *Bucket) base(id format.ID) shared { return shared{b, path.Join(basesDir, string(id))} }

// retainBase adds the snapshot's reference to its base, and uploads the base if the bucket lacks it.
func (b *Bucket) retainBase(ctx context.Context, snap Local) error {
	m, _, err := format.ReadManifest(snap.BaseDir)
	if err != nil {
		return err
	}
	keys := []string{format.ManifestFile, format.DigestFile}
	for _, file := range m.Files {
		keys = append(keys, path.Join(format.ImageDir, file.Name))
	}
	return b.base(snap.Base).retain(ctx, snap.Name, content{keys, func(to blob.Store) error {
		if err := uploadWhole(ctx, to, snap.BaseDir, format.ManifestFile); err != nil {
			return err
		}
		if err := uploadWhole(ctx, to, snap.BaseDir, format.DigestFile); err != nil {
			return err
		}
		return uploadFiles(ctx, to, snap.BaseDir, format.ImageDir, m.Files)
	}})
}

// uploadWhole uploads a file whose size no manifest records.
func uploadWhole(ctx context.Context, to blob.Store, from *os.Root, key string) error {
	local := blob.Dir{Root: from}
	info, err := local.Stat(ctx, key)
	if err == nil {
		err = blob.Copy(ctx, to, local, key, info.Size)
	}
	return damagedIfMissing(err)
}

func uploadFiles(ctx context.Context, to blob.Store, from *os.Root, dir string, files []format.File) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, file := range files {
		group.Go(func() error { return blob.Copy(ctx, to, blob.Dir{Root: from}, path.Join(dir, file.Name), file.Size) })
	}
	return damagedIfMissing(group.Wait())
}

// damagedIfMissing is for a missing part of a snapshot, which must not be taken for a missing snapshot.
func damagedIfMissing(err error) error {
	if errors.Is(err, blob.ErrNotFound) {
		return fmt.Errorf("%w: %s", format.ErrDamaged, err.Error())
	}
	return err
}
