package snapshot_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// dirBucket is a bucket whose blobs a test can read and change as files.
type dirBucket struct {
	t *testing.T
	blob.Dir
}

func newDirBucket(t *testing.T) dirBucket {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return dirBucket{t, blob.Dir{Root: root, NoSync: true}}
}

func (b dirBucket) workerIn(dir string, rings ...snapshotkey.Ring) *snapshot.Store {
	store := open(b.t, dir)
	store.Share(blob.Encrypt(b.Dir, slices.Concat(rings...)), 1<<20)
	return store
}

func (b dirBucket) worker(rings ...snapshotkey.Ring) *snapshot.Store {
	return b.workerIn(b.t.TempDir(), rings...)
}

func (b dirBucket) blobs() map[string]string { return contents(b.t, b.Root.Name()) }

func (b dirBucket) put(key, content string) {
	require.NoError(b.t, blob.Write(b.t.Context(), b.Dir, key, []byte(content)))
}

// decrypt replaces the blobs below a directory with what the first release would have written, or a forger.
func (b dirBucket) decrypt(dir string) {
	for key := range b.blobs() {
		if !strings.HasPrefix(key, dir) {
			continue
		}
		content, err := blob.Read(b.t.Context(), blob.Encrypt(b.Dir, keys), key)
		require.NoError(b.t, err)
		require.NoError(b.t, b.Delete(b.t.Context(), key))
		b.put(strings.Replace(key, keys.String()+".", "", 1), string(content))
	}
}

// putFirstRelease stores the fixture of the first release as that release did, with its actor under a name.
func (b dirBucket) putFirstRelease(name string) {
	local := fixture(b.t, snapshot.OldestFormatVersion)
	for file, content := range contents(b.t, filepath.Join(local, "actor")) {
		b.put("snapshots/"+name+"/"+file, content)
	}
	other := newDirBucket(b.t)
	suspend(b.t, other.workerIn(local, keys), "actor", "next")
	other.decrypt("")
	for key, content := range other.blobs() {
		if strings.Contains(key, "/copies/") {
			b.put(key, content)
		}
	}
}

// suspend publishes a snapshot that has the base and the artifacts of another.
func suspend(t *testing.T, store *snapshot.Store, from, name string) {
	snap, err := store.Load(t.Context(), from)
	require.NoError(t, err)
	artifacts, err := store.RetainArtifacts(snap, t.TempDir())
	require.NoError(t, err)
	writer, err := store.Begin(name, artifacts)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), pages("abX"), 0o600))
	writer.DiffAgainst(snap.Base())
	_, err = writer.Seal(snapshot.Manifest{})
	require.NoError(t, err)
	require.NoError(t, writer.Publish(t.Context()))
}

func TestAWrongKeyIsNeitherDamageNorAbsenceAndChangesNothing(t *testing.T) {
	bucket, ctx, wrong := newDirBucket(t), t.Context(), snapshotkey.New()
	dir := t.TempDir()
	owner := bucket.workerIn(dir, keys)
	publish(t, owner, "a1", "abX", publish(t, owner, "golden", "abc"))
	before := bucket.blobs()

	stranger := bucket.worker(wrong)
	_, loaded := stranger.Load(ctx, "a1")
	_, described := stranger.Describe(ctx, "a1")
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "golden")))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, ".images")))
	_, withoutBase := bucket.workerIn(dir, wrong).Load(ctx, "a1")
	for i, err := range []error{loaded, described, withoutBase, stranger.Delete(ctx, "a1"), seal(t, stranger, "golden", nil).Publish(ctx)} {
		require.ErrorIs(t, err, snapshot.ErrWrongKey, i)
		assert.False(t, snapshot.Unusable(err), i)
	}
	assert.Equal(t, before, bucket.blobs())

	require.NoError(t, stranger.DeleteUnderAnyKey(ctx, "golden"))
	assertHolds(t, bucket.worker(wrong, keys), "a1", "abX")
	require.NoError(t, stranger.DeleteUnderAnyKey(ctx, "a1"))
	assert.Empty(t, bucket.blobs())
}

func TestOneKeyOpensASnapshotAndAllThatItShares(t *testing.T) {
	bucket, next := newDirBucket(t), snapshotkey.New()
	suspend(t, bucket.workerIn(fixture(t, snapshot.OldestFormatVersion), keys), "actor", "before")
	suspend(t, bucket.worker(next, keys), "before", "after")
	assertHolds(t, bucket.worker(next), "after", "abX")
	assertHolds(t, bucket.worker(keys), "before", "abX")
}

func TestTheFirstReleasesSnapshotIsReadAndItsSuccessorNeedsNothingPlain(t *testing.T) {
	bucket := newDirBucket(t)
	bucket.putFirstRelease("actor")
	plain := bucket.blobs()
	store := bucket.worker(keys)
	assertIsFixtureActor(t, store)
	suspend(t, store, "actor", "next.e1")

	for name, forgeable := range map[string]bool{"actor": true, "next.e1": false} {
		m, err := store.Describe(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, forgeable, store.Forgeable(m), name)
	}

	for key := range plain {
		require.NoError(t, bucket.Delete(t.Context(), key))
	}
	assertHolds(t, bucket.worker(keys), "next.e1", "abX")
}

func TestAPlainForgeryIsNeverUsed(t *testing.T) {
	for name, forge := range map[string]func(b dirBucket, snapshot string){
		"snapshot":  func(b dirBucket, snapshot string) { b.putFirstRelease(snapshot) },
		"artifacts": func(b dirBucket, _ string) { b.decrypt("artifacts/") },
		"base": func(b dirBucket, _ string) {
			b.decrypt("bases/")
			for key := range b.blobs() {
				if strings.HasSuffix(key, "image/pages.img") {
					b.put(key, string(pages("xyz")))
				}
			}
		},
	} {
		// A name with the suffix is safe on any worker, and any other on the one that wrote it.
		for _, victim := range []string{"a1.e1", "a1"} {
			t.Run(name+"/"+victim, func(t *testing.T) {
				bucket, dir := newDirBucket(t), fixture(t, snapshot.OldestFormatVersion)
				suspend(t, bucket.workerIn(dir, keys), "actor", victim)
				forge(bucket, victim)
				for _, entry := range namesIn(t, dir, ".") {
					if entry != ".encrypted" || victim != "a1" {
						require.NoError(t, os.RemoveAll(filepath.Join(dir, entry)))
					}
				}
				store := bucket.workerIn(dir, keys)
				_, err := store.Load(t.Context(), victim)
				require.ErrorIs(t, err, snapshot.ErrDamaged)
				require.NoError(t, store.Delete(t.Context(), victim))
				assert.NoFileExists(t, filepath.Join(dir, ".encrypted", victim))
			})
		}
	}
}

func TestAPlainManifestCannotClaimAnOwner(t *testing.T) {
	bucket := newDirBucket(t)
	for _, manifest := range []string{`{"formatVersion": 2, "owner": "a1"}`, `{"formatVersion": 3}`, `{"formatVersion": 2, "containers": [{"workspace": {}}]}`} {
		bucket.put("snapshots/forged/manifest.json", manifest)
		_, err := bucket.worker(keys).Describe(t.Context(), "forged")
		assert.ErrorIs(t, err, blob.ErrPlain, manifest)
	}
}

func TestAForgedRecordGivesAnActorNeitherAnothersBackupNorAPlainOne(t *testing.T) {
	bucket, theirs, plain := newDirBucket(t), format.NewBackupName("other"), format.NewBackupName("victim")
	for _, name := range []string{theirs, plain} {
		bucket.put("backups/"+format.BackupKey("victim")+"/"+name+"/victim", "")
	}
	store := bucket.worker(keys)
	backups, err := store.Backups(t.Context(), "victim")
	require.NoError(t, err)
	assert.Equal(t, []snapshot.Backup{{Name: plain}}, backups)

	bucket.putFirstRelease(plain)
	_, err = store.Load(t.Context(), plain)
	assert.ErrorIs(t, err, blob.ErrPlain)
}
