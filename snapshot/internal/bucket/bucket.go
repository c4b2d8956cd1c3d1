// Package bucket owns the layout of snapshots in a blob store that several workers share, and the order of the requests
// that keeps it consistent without locks.
//
//	snapshots/NAME/manifest.json    written first, so that an unfinished upload says whose it is
//	snapshots/NAME/manifest.sha256  written last and deleted first, so that a snapshot which has it is complete
//	snapshots/NAME/delta/           as on disk
//	snapshots/NAME/artifacts.hold   the id of its artifacts
//	snapshots/NAME/holds/KIND/ID    empty: the snapshot may have a reference in KIND/ID
//	bases/ID/                       shared data: a whole snapshot, which can outlive its name here
//	artifacts/ID/                   shared data: a set of artifacts
//
// Every blob is written encrypted. PlainRule says where one that is not may be read.
package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/singleflight"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

const (
	snapshotsDir = "snapshots"
	basesDir     = "bases"
	artifactsDir = "artifacts"
	intentsDir   = "holds"
)

// Bucket is one worker's access to the shared snapshots.
type Bucket struct {
	store   *blob.Encrypted
	plain   PlainRule
	staging staging.Area
	// uploads lets one upload of shared data serve all of this worker's snapshots that wait for it.
	uploads singleflight.Group
}

// New makes no request. The area is for temporary files.
func New(store *blob.Encrypted, plain PlainRule, area staging.Area) *Bucket {
	return &Bucket{store: store, plain: plain, staging: area}
}

func (b *Bucket) snapshot(name string) blob.Store {
	dir := path.Join(snapshotsDir, name)
	if b.plain.allows(name) {
		return orPlain{blob.Sub(b.store, dir), blob.Sub(b.store.Unauthenticated(), dir)}
	}
	return blob.Sub(b.store, dir)
}

// List returns the names of the snapshots that have any blob, and for each whether it is complete.
func (b *Bucket) List(ctx context.Context) (complete map[string]bool, err error) {
	keys, err := keysBelow(ctx, b.store, snapshotsDir)
	complete = map[string]bool{}
	for _, key := range keys {
		if name, file, _ := strings.Cut(key, "/"); file == format.DigestFile || format.ValidateName(name) == nil {
			complete[name] = complete[name] || file == format.DigestFile
		}
	}
	return complete, err
}

// Digest returns the digest of a complete snapshot's manifest. It never trusts a plain one.
func (b *Bucket) Digest(ctx context.Context, name string) (string, error) {
	digest, err := blob.Read(ctx, b.store, path.Join(snapshotsDir, name, format.DigestFile))
	return strings.TrimSpace(string(digest)), err
}

// manifestText refuses a manifest of a newer format, and checks nothing else.
func (b *Bucket) manifestText(ctx context.Context, name string) ([]byte, error) {
	text, err := blob.Read(ctx, b.snapshot(name), format.ManifestFile)
	if err != nil {
		return nil, err
	}
	return text, format.CheckVersion(text)
}

// Describe returns a snapshot's manifest without verifying it, so it also answers for an incomplete snapshot.
func (b *Bucket) Describe(ctx context.Context, name string) (*format.Manifest, error) {
	text, err := b.manifestText(ctx, name)
	if err != nil {
		return nil, err
	}
	m := &format.Manifest{}
	if err := json.Unmarshal(text, m); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", format.ErrDamaged, format.ManifestFile, err)
	}
	return m, nil
}

// Delete removes a snapshot, complete or not, and the shared data that no other refers to. It can be repeated after any
// failure. It refuses a snapshot of a newer format, and unless anyKey is set one under a key that the store lacks.
func (b *Bucket) Delete(ctx context.Context, name string, anyKey bool) error {
	_, err := b.manifestText(ctx, name)
	if err != nil && !format.MissingOrDamaged(err) && (!anyKey || !errors.Is(err, blob.ErrWrongKey)) {
		return err
	}
	intents, err := keysBelow(ctx, b.snapshot(name), intentsDir)
	if err != nil {
		return err
	}
	if err := b.snapshot(name).Delete(ctx, format.DigestFile); err != nil {
		return err
	}
	for _, dir := range intents {
		if kind := path.Dir(dir); kind != basesDir && kind != artifactsDir {
			continue
		}
		if err := (shared{b, dir}).release(ctx, name); err != nil {
			return err
		}
	}
	if err := b.releasePacks(ctx, name, intents); err != nil {
		return err
	}
	if err := blob.DeleteAll(ctx, b.store, path.Join(snapshotsDir, name)); err != nil {
		return err
	}
	return b.plain.forget(name)
}

// keysBelow lists a directory, with keys relative to it.
func keysBelow(ctx context.Context, store blob.Store, dir string) (keys []string, err error) {
	all, err := blob.ListAll(ctx, store, dir)
	for _, info := range all {
		keys = append(keys, strings.TrimPrefix(info.Key, dir+"/"))
	}
	return keys, err
}
