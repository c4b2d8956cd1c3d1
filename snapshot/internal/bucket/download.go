package bucket

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// FetchManifest creates dir, and downloads a complete snapshot's manifest and digest into it.
func (b *Bucket) FetchManifest(ctx context.Context, name, dir string) (m *format.Manifest, digest string, err error) {
	return fetchManifest(ctx, b.snapshot(name), dir)
}

// FetchFiles downloads into dir the files that a snapshot stores. A whole snapshot's image is verified, since there may
// be another copy to try, and its stamps are returned. Deltas are not.
func (b *Bucket) FetchFiles(ctx context.Context, id format.ID, m *format.Manifest, dir string) (verified []format.Stamp, err error) {
	if !m.Whole() {
		return nil, damagedIfMissing(fetchFiles(ctx, b.snapshot(id.Name()), dir, format.DeltaDir, m.Deltas))
	}
	err = b.base(id).readOrPlain(ctx, func(from blob.Store) (err error) {
		verified, err = fetchImage(ctx, from, dir, m)
		return err
	})
	return verified, damagedIfMissing(err)
}

// FetchBase creates dir, and downloads and verifies a base, which need no longer have a name. It calls reserve with the
// size of the image before it downloads that.
func (b *Bucket) FetchBase(ctx context.Context, id format.ID, dir string, reserve func(bytes int64)) (verified []format.Stamp, err error) {
	err = b.base(id).readOrPlain(ctx, func(from blob.Store) error {
		m, digest, err := fetchManifest(ctx, from, dir)
		if err == nil {
			err = id.CheckDigest(digest)
		}
		if err != nil {
			return err
		}
		reserve(m.Size())
		verified, err = fetchImage(ctx, from, dir, m)
		return err
	})
	return verified, err
}

func fetchManifest(ctx context.Context, from blob.Store, dir string) (m *format.Manifest, digest string, err error) {
	if err := recreate(dir); err != nil {
		return nil, "", err
	}
	if err := fetch(ctx, from, dir, format.ManifestFile); err != nil {
		return nil, "", err
	}
	// A newer format may have no digest, and must be reported as newer and not as missing.
	digestErr := fetch(ctx, from, dir, format.DigestFile)
	if m, digest, err = format.ReadManifestIn(dir); digestErr != nil && !errors.Is(err, format.ErrNewerFormat) {
		return nil, "", digestErr
	}
	return m, digest, err
}

func fetchImage(ctx context.Context, from blob.Store, dir string, m *format.Manifest) ([]format.Stamp, error) {
	if err := fetchFiles(ctx, from, dir, format.ImageDir, m.Files); err != nil {
		return nil, err
	}
	return format.VerifyIn(dir, format.ImageDir, m.Files, nil)
}

func fetchFiles(ctx context.Context, from blob.Store, dir, subdir string, files []format.File) error {
	if err := recreate(filepath.Join(dir, subdir)); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, file := range files {
		group.Go(func() error { return fetch(ctx, from, dir, path.Join(subdir, file.Name)) })
	}
	return group.Wait()
}

// fetch downloads a blob to its key's path below dir. It does not sync it: a copy that a crash has damaged fails its
// verification, and is fetched again.
func fetch(ctx context.Context, from blob.Store, dir, key string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return blob.Copy(ctx, blob.Dir{Root: root, NoSync: true}, from, key, blob.UnknownSize)
}

// recreate makes an empty directory, in place of what the download of a bad copy has left.
func recreate(dir string) error { return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)) }
