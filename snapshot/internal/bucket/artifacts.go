package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/snapshot/internal/artifacts"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

// A copy of a set of artifacts is a tar archive and its digest.
const (
	archiveFile   = "set.tar"
	archiveDigest = "set.sha256"
)

func (b *Bucket) artifacts(id string) shared { return shared{b, path.Join(artifactsDir, id)} }

// retainArtifacts adds the snapshot's reference to its artifacts, and uploads them if the bucket lacks them.
func (b *Bucket) retainArtifacts(ctx context.Context, snap Local) error {
	id := filepath.Base(snap.ArtifactsDir)
	if err := blob.Write(ctx, b.snapshot(snap.Name), artifacts.RefFile, []byte(id)); err != nil {
		return err
	}
	return b.artifacts(id).retain(ctx, snap.Name, content{[]string{archiveFile, archiveDigest}, func(to blob.Store) error {
		return b.uploadArchive(ctx, to, snap.ArtifactsDir)
	}})
}

func (b *Bucket) uploadArchive(ctx context.Context, to blob.Store, dir string) error {
	archive, err := os.Create(b.staging.NewPath())
	if err != nil {
		return err
	}
	defer os.Remove(archive.Name())
	defer archive.Close()
	if err := filecopy.Pack(archive, filecopy.Local{}, dir); err != nil {
		return err
	}
	measured, err := format.Measure(archive.Name())
	if err == nil {
		err = to.Put(ctx, archiveFile, io.NewSectionReader(archive, 0, measured.Size), measured.Size)
	}
	if err != nil {
		return err
	}
	return blob.Write(ctx, to, archiveDigest, []byte(measured.SHA256))
}

// ArtifactsID returns the id of a snapshot's artifacts, or "" if it has none.
func (b *Bucket) ArtifactsID(ctx context.Context, name string) (string, error) {
	id, err := blob.Read(ctx, b.snapshot(name), artifacts.RefFile)
	if errors.Is(err, blob.ErrNotFound) {
		return "", nil
	}
	if err == nil {
		err = format.ValidateName(string(id))
	}
	if err != nil {
		return "", err
	}
	return string(id), nil
}

// FetchArtifacts creates the directory work, and downloads a set into work/ID. The set is synced, since it is not verified
// again.
func (b *Bucket) FetchArtifacts(ctx context.Context, snapshot, id, work string) error {
	return damagedIfMissing(b.artifacts(id).readCopies(ctx, b.plain.allows(snapshot), func(from blob.Store) error { return unpack(ctx, from, id, work) }))
}

func unpack(ctx context.Context, from blob.Store, id, work string) error {
	want, err := blob.Read(ctx, from, archiveDigest)
	if err != nil {
		return err
	}
	if err := recreate(work); err != nil {
		return err
	}
	if err := fetch(ctx, from, work, archiveFile); err != nil {
		return err
	}
	file := filepath.Join(work, archiveFile)
	if got, err := format.Measure(file); err != nil || got.SHA256 != string(want) {
		return errors.Join(fmt.Errorf("%w: its artifacts do not match their checksum", format.ErrDamaged), err)
	}
	archive, err := os.Open(file)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := filecopy.Unpack(archive, filecopy.Local{}, filecopy.Destination{Path: filepath.Join(work, id)}); err != nil {
		return err
	}
	return staging.SyncTree(filepath.Join(work, id))
}
