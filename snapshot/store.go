// Package snapshot owns the store of snapshots: a local directory and, where several workers share them, a bucket.
//
// A Store only orders the steps of each operation. The packages under internal do one job each:
//
//	format      what a snapshot's directory holds, and its verification
//	staging     making a directory appear or disappear whole
//	catalog     the local snapshots, their bases, and when to remove them
//	imagecache  the checkpoints that were rebuilt from deltas
//	artifacts   the local sets of artifacts, and their reference counts
//	packs       the chunks of files, their index, and their reference counts
//	bucket      the layout in a blob.Store, and sharing data there without locks
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot/internal/artifacts"
	"github.com/sluice-dev/sluice/snapshot/internal/bucket"
	"github.com/sluice-dev/sluice/snapshot/internal/catalog"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/imagecache"
	"github.com/sluice-dev/sluice/snapshot/internal/packs"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// DefaultImageCacheBytes bounds the cached images unless CacheImages is called.
const DefaultImageCacheBytes = 10 << 30

// The store's own directories begin with a dot, as no snapshot's name does.
const (
	stagingDir   = ".staging"
	artifactsDir = ".artifacts"
	basesDir     = ".bases"
	imagesDir    = ".images"
	packsDir     = ".packs"
	encryptedDir = ".encrypted"
)

// logsDir is where workers keep copies of their logs in the bucket.
const logsDir = "logs"

// Store is a directory of snapshots, used by one process at a time. A crash leaves each snapshot whole or absent.
type Store struct {
	dir       string
	staging   staging.Area
	catalog   *catalog.Catalog
	images    *imagecache.Cache
	artifacts *artifacts.Sets
	packs     *packs.Pool
	// These let concurrent callers share one piece of work, by a snapshot's name or by a base's ID.
	loads, fileLoads, baseDownloads singleflight.Group

	// blobs and bucket are nil unless the store is shared.
	blobs      *blob.Encrypted
	bucket     *bucket.Bucket
	copyLimit  int64
	trustPlain bool
}

// Open opens the store in dir, and discards what an earlier process had not published or not finished deleting. It
// reads every manifest.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir}
	var err error
	if s.staging, err = staging.Open(filepath.Join(dir, stagingDir)); err == nil {
		s.artifacts, err = artifacts.Open(filepath.Join(dir, artifactsDir), s.staging)
	}
	if err == nil {
		s.images, err = imagecache.Open(filepath.Join(dir, imagesDir), s.staging, DefaultImageCacheBytes)
	}
	if err == nil {
		s.packs, err = packs.Open(packs.Config{
			Dir: filepath.Join(dir, packsDir), Staging: s.staging, PackBytes: format.MaxPackBytes,
			MakeRoom: func() { s.images.FreeDisk(0) }, Fetch: s.fetchPack,
		})
	}
	if err == nil {
		s.catalog, err = catalog.Open(catalog.Config{
			Dir: dir, BasesDir: filepath.Join(dir, basesDir), Staging: s.staging, Images: s.images, Artifacts: s.artifacts,
			Packs: s.packs,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open the snapshot store: %w", err)
	}
	return s, nil
}

// OpenBucket opens a location for Share, as blob.OpenS3 does. extraRoots are PEM certificates to trust besides the system's.
func OpenBucket(location string, extraRoots []byte, keys snapshotkey.Ring) (*blob.Encrypted, error) {
	s3, err := blob.OpenS3(location, blob.S3Options{ExtraRoots: extraRoots})
	if err != nil {
		return nil, err
	}
	return blob.Encrypt(s3, keys), nil
}

// TrustPlain vouches for everyone who can write to the bucket. Call it before the store is first used.
func (s *Store) TrustPlain() { s.trustPlain = true }

// Forgeable reports whether anyone who can write to the bucket could have made a snapshot. That holds for all of the first
// release's, which are not encrypted.
func (s *Store) Forgeable(m *Manifest) bool {
	return s.Shared() && !s.trustPlain && m.FormatVersion == OldestFormatVersion
}

// Share keeps the snapshots in blobs, which other workers may use too. Call it before the store is first used. The
// directory then holds copies, and the least recently used are deleted once they take more than cacheBytes.
func (s *Store) Share(blobs *blob.Encrypted, cacheBytes int64) {
	plain := bucket.PlainRule{Dir: filepath.Join(s.dir, encryptedDir)}
	s.blobs, s.bucket, s.copyLimit = blobs, bucket.New(blobs, plain, s.staging), cacheBytes
}

// Logs returns the part of the bucket that is for one installation's logs, or nil unless the store is shared. It refuses to
// delete a blob that is under another key.
func (s *Store) Logs(installation string) blob.Store {
	if s.blobs == nil {
		return nil
	}
	return blob.Sub(s.blobs.KeepingUnreadable(), path.Join(logsDir, installation))
}

// CacheImages bounds the ready-to-restore images of snapshots that are stored as deltas. The least recently used are
// evicted first, and one that is in use stays whatever the bound.
func (s *Store) CacheImages(bytes int64) { s.images.SetLimit(bytes) }

// DropImages evicts every cached image that is not in use, to free a full disk, and reports whether there was one.
func (s *Store) DropImages() bool { return s.images.Clear() }

// FreeDisk evicts cached images, and then idle copies of what the bucket has, until the disk has room for bytes.
func (s *Store) FreeDisk(bytes int64) {
	s.images.FreeDisk(bytes)
	if s.Shared() {
		_ = s.catalog.FreeDisk(bytes) // The caller's write reports a disk that is still full.
	}
}

// Shared reports whether the store has a bucket.
func (s *Store) Shared() bool { return s.bucket != nil }

// HasLocal reports whether a snapshot is on this machine. It verifies nothing.
func (s *Store) HasLocal(name string) bool {
	return ValidateName(name) == nil && staging.Exists(s.catalog.Path(name))
}

// KeepBase keeps the bytes of a Snapshot.Base on this machine until release, for a sandbox whose next snapshot is to be
// stored against it. It does not touch the disk, though release, which can be repeated, may remove files.
func (s *Store) KeepBase(base string) (release func()) {
	s.catalog.RetainBase(format.ID(base))
	return sync.OnceFunc(func() { s.catalog.ReleaseBase(format.ID(base)) })
}

// RunscBuilds names the runsc versions that the local snapshots need. With an error the list may be incomplete.
func (s *Store) RunscBuilds() ([]string, error) { return s.catalog.RunscBuilds() }

// ListLocal names the snapshots that are on this machine, backups among them.
func (s *Store) ListLocal() ([]string, error) { return s.catalog.Names() }

// List names the published snapshots, but for backups.
func (s *Store) List(ctx context.Context) ([]string, error) {
	published, _, err := s.ListAll(ctx)
	return published, err
}

// ListAll is List, and also names those whose upload or deletion is under way or was cut short. Delete removes them.
func (s *Store) ListAll(ctx context.Context) (published, incomplete []string, err error) {
	local, err := s.catalog.Names()
	local = slices.DeleteFunc(local, format.IsBackup)
	if err != nil || s.bucket == nil {
		return local, nil, err
	}
	complete, err := s.bucket.List(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("list snapshots: %w", err)
	}
	maps.DeleteFunc(complete, func(name string, _ bool) bool { return format.IsBackup(name) })
	for _, name := range local {
		complete[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(complete)) {
		if complete[name] {
			published = append(published, name)
		} else {
			incomplete = append(incomplete, name)
		}
	}
	return published, incomplete, nil
}

// Describe returns a snapshot's manifest, and neither fetches nor verifies the rest. It also answers for an incomplete
// upload. The manifest must not be changed.
func (s *Store) Describe(ctx context.Context, name string) (m *Manifest, err error) {
	defer wrap(&err, "snapshot", name)
	if err := ValidateName(name); err != nil {
		return nil, err
	}
	_, m, localErr := s.catalog.Lookup(name)
	if localErr == nil || s.bucket == nil {
		return m, localErr
	}
	if m, err = s.bucket.Describe(ctx, name); errors.Is(err, ErrNotFound) {
		return nil, localErr
	}
	return m, err
}

// Delete removes a snapshot and frees its name. The bytes of a base stay until the last snapshot that needs them goes.
// A sandbox that is still loading it has its files open and is not disturbed. Deleting what is gone succeeds.
func (s *Store) Delete(ctx context.Context, name string) error { return s.delete(ctx, name, false) }

// DeleteUnderAnyKey is Delete, also for a snapshot that Delete refuses with ErrWrongKey.
func (s *Store) DeleteUnderAnyKey(ctx context.Context, name string) error {
	return s.delete(ctx, name, true)
}

func (s *Store) delete(ctx context.Context, name string, anyKey bool) (err error) {
	defer wrap(&err, "delete snapshot", name)
	if err := ValidateName(name); err != nil {
		return err
	}
	if _, _, err := s.catalog.Lookup(name); errors.Is(err, ErrNewerFormat) {
		return err
	}
	if s.bucket != nil {
		if err := s.bucket.Delete(ctx, name, anyKey); err != nil {
			return err
		}
	}
	if err := s.catalog.Delete(name); err != nil || s.bucket == nil || !format.IsBackup(name) {
		return err
	}
	return s.bucket.ForgetBackup(ctx, name)
}

func wrap(err *error, action, name string) {
	if *err != nil {
		*err = fmt.Errorf("%s %s: %w", action, name, *err)
	}
}
