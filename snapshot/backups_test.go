package snapshot_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

func sealBackup(t *testing.T, store *snapshot.Store, actor, files string) *snapshot.Writer {
	t.Helper()
	writer, err := store.BeginBackup(actor)
	require.NoError(t, err)
	m := manifestWith(putTree(t, store, writer.Holder(), files))
	m.Position = snapshot.Position{Actor: actor, Sequence: int64(len(files))}
	_, err = writer.Seal(m)
	require.NoError(t, err)
	return writer
}

func TestBackupsAreFoundByTheirActorAndLeftOutOfLists(t *testing.T) {
	server, ctx, long := startS3(t), t.Context(), strings.Repeat("x", 128)
	first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
	for _, backup := range [][2]string{{long, "a"}, {long, "ab"}, {"x", "abc"}} {
		require.NoError(t, sealBackup(t, first, backup[0], backup[1]).Publish(ctx))
	}
	published, incomplete, err := first.ListAll(ctx)
	require.NoError(t, err)
	assert.Empty(t, append(published, incomplete...))
	actors, err := second.BackedUp(ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"x", long}, actors)

	backups, err := second.Backups(ctx, long)
	require.NoError(t, err)
	require.Len(t, backups, 2)
	for _, backup := range backups {
		assertHasFiles(t, second, backup.Name, "ab"[:backup.Manifest.Position.Sequence])
		require.NoError(t, second.Delete(ctx, backup.Name))
		_, err = second.Begin(backup.Name, nil)
		require.ErrorContains(t, err, "kept for backups")
	}
	actors, err = second.BackedUp(ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"x"}, actors)
}

func TestABackupNeedsABucketAValidActorAndNoMemory(t *testing.T) {
	alone := open(t, t.TempDir())
	_, err := alone.BeginBackup("a")
	require.ErrorContains(t, err, "has no bucket")
	backups, err := alone.Backups(t.Context(), "a")
	require.NoError(t, err)
	assert.Nil(t, backups)
	actors, err := alone.BackedUp(t.Context())
	require.NoError(t, err)
	assert.Nil(t, actors)

	store := share(t, startS3(t), t.TempDir(), 1<<20)
	_, err = store.BeginBackup("../a")
	require.ErrorContains(t, err, "is not 1 to 128 letters")
	writer, err := store.BeginBackup("a")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), pages("a"), 0o600))
	_, err = writer.Seal(snapshot.Manifest{})
	assert.ErrorContains(t, err, "cannot have memory")
}

func TestACompleteBackupThatCannotBeReadIsAnError(t *testing.T) {
	server, ctx := startS3(t), t.Context()
	store := share(t, server, t.TempDir(), 1<<20)
	writer := sealBackup(t, store, "a", "ab")
	require.NoError(t, writer.Publish(ctx))
	server.Put(t, "state", objects(t, server, "/manifest.json")[0], []byte("{}"))
	_, err := store.Backups(ctx, "a")
	require.ErrorIs(t, err, snapshot.ErrDamaged)
	require.ErrorContains(t, err, writer.Name())

	removeObjects(t, server, "/manifest.json")
	_, err = store.Backups(ctx, "a")
	assert.ErrorContains(t, err, "manifest.json is missing")
}

func TestWhateverABackupOrItsDeletionLeavesAtAnyStepIsFound(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		store, other := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
		writer := sealBackup(t, store, "a", "ab")
		done := hook.at(step, forbid)
		err := writer.Publish(ctx)
		if err == nil {
			err = store.Delete(ctx, writer.Name())
		}
		if reached = done(); reached {
			require.ErrorIs(t, err, snapshot.ErrUnavailable)
		}
		backups, err := other.Backups(ctx, "a")
		require.NoError(t, err)
		for _, backup := range backups {
			if backup.Manifest != nil {
				assertHasFiles(t, other, backup.Name, "ab")
			}
			require.NoError(t, other.Delete(ctx, backup.Name))
		}
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}

func TestABackupThatIsDeletedAtAnyStepOfItsUploadLeavesNothingUnrecorded(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		store, other := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
		writer := sealBackup(t, store, "a", "ab")
		done := hook.at(step, func(http.ResponseWriter) bool { return assert.NoError(t, other.Delete(ctx, writer.Name())) })
		err := writer.Publish(ctx)
		if reached = done(); err == nil {
			assertHasFiles(t, other, writer.Name(), "ab")
		} else {
			require.ErrorContains(t, err, "deleted during its upload")
		}
		backups, err := other.Backups(ctx, "a")
		require.NoError(t, err)
		for _, backup := range backups {
			require.NoError(t, other.Delete(ctx, backup.Name))
		}
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}
