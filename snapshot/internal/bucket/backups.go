package bucket

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// backupsDir has a record of each backup, the empty blob KEY/NAME/ACTOR. It is written before the rest of the backup and
// deleted after it. KEY follows both from the actor and from the name, so either finds the record with one small listing.
const backupsDir = "backups"

func recordDir(name string) string { return path.Join(backupsDir, format.BackupKeyOfName(name), name) }

// RecordBackup makes a backup known. Call it before Upload.
func (b *Bucket) RecordBackup(ctx context.Context, actor, name string) error {
	return blob.Write(ctx, b.store, path.Join(recordDir(name), actor), nil)
}

// ConfirmBackup fails if another worker has deleted a backup during its upload. It then deletes the rest, which nothing
// would find without the record. Call it after Commit.
func (b *Bucket) ConfirmBackup(ctx context.Context, actor, name string) error {
	_, err := b.store.Stat(ctx, path.Join(recordDir(name), actor))
	if err == nil {
		_, err = b.snapshot(name).Stat(ctx, format.ManifestFile)
	}
	if !errors.Is(err, blob.ErrNotFound) {
		return err
	}
	if err = b.Delete(ctx, name, false); err == nil {
		err = b.ForgetBackup(ctx, name)
	}
	return errors.Join(errDeletedDuringUpload, err)
}

// ForgetBackup removes the record of a backup. Call it after Delete.
func (b *Bucket) ForgetBackup(ctx context.Context, name string) error {
	return blob.DeleteAll(ctx, b.store, recordDir(name))
}

// record is what a key below backupsDir says.
type record struct{ name, actor string }

func (b *Bucket) records(ctx context.Context, dir string) (records []record, err error) {
	all, err := blob.ListAll(ctx, b.store, dir)
	for _, info := range all {
		// A listing is not authenticated, so a record counts only if the backup's own name is that actor's.
		if parts := strings.Split(info.Key, "/"); len(parts) == 4 && format.IsBackup(parts[2]) && format.ValidateName(parts[3]) == nil &&
			format.BackupKeyOfName(parts[2]) == format.BackupKey(parts[3]) {
			records = append(records, record{parts[2], parts[3]})
		}
	}
	return records, err
}

// Backups names an actor's backups, complete or not, in order.
func (b *Bucket) Backups(ctx context.Context, actor string) (names []string, err error) {
	records, err := b.records(ctx, path.Join(backupsDir, format.BackupKey(actor)))
	for _, r := range records {
		if r.actor == actor {
			names = append(names, r.name)
		}
	}
	slices.Sort(names)
	return names, err
}

// BackedUp names the actors that have a backup, complete or not, in order.
func (b *Bucket) BackedUp(ctx context.Context) (actors []string, err error) {
	records, err := b.records(ctx, backupsDir)
	for _, r := range records {
		actors = append(actors, r.actor)
	}
	slices.Sort(actors)
	return slices.Compact(actors), err
}

// Manifest returns the verified manifest of a complete snapshot, and blob.ErrNotFound for any other.
func (b *Bucket) Manifest(ctx context.Context, name string) (*format.Manifest, error) {
	digest, err := b.Digest(ctx, name)
	if err != nil {
		return nil, err
	}
	text, err := b.manifestText(ctx, name)
	if errors.Is(err, blob.ErrNotFound) {
		// A deletion removes the digest first, so a manifest that is missing beside its digest was lost.
		if _, err = b.Digest(ctx, name); err == nil {
			err = fmt.Errorf("%w: %s is missing", format.ErrDamaged, format.ManifestFile)
		}
	}
	if err != nil {
		return nil, err
	}
	m, _, err := format.ParseManifest(text, func() ([]byte, error) { return []byte(digest), nil })
	return m, err
}
