package embedded

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

// fixture copies a file of a format version, with the actor a1 suspended.
func fixture(t *testing.T, version int) (path string, content []byte) {
	packed, err := os.Open(fmt.Sprintf("testdata/v%d.db.gz", version))
	require.NoError(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	require.NoError(t, err)
	content, err = io.ReadAll(unpacked)
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "store.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path, content
}

func assertHolds(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, slices.Equal(want, got), "the file has changed")
}

func versionOf(t *testing.T, db *bbolt.DB) (version int) {
	require.NoError(t, db.View(func(tx *bbolt.Tx) (err error) {
		version, err = formatOf(tx, 99)
		return err
	}))
	return version
}

func TestEveryFormatVersionOpensWithItsObjects(t *testing.T) {
	for version := oldestFormat; version <= FormatVersion; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			path, before := fixture(t, version)
			s := open(t, path)
			assert.Equal(t, FormatVersion, versionOf(t, s.db))
			if version == FormatVersion {
				assertHolds(t, path, before)
			}
			actor := store.Get[*v1alpha1.Actor](s, store.KeyOf(named("a1")))
			assert.Equal(t, v1alpha1.ActorSuspended, actor.Status.Phase)
			assert.Equal(t, map[string]string{"user": "1"}, actor.Spec.Params)
			// Version 3 also has a checkpoint that shares the snapshot, and the generation that the suspend began.
			added := min(version-oldestFormat, 1)
			assert.Equal(t, 1+added, s.Count(store.WithSnapshot(actor.Status.Snapshot)))
			assert.Len(t, s.List(v1alpha1.KindCheckpoint, ""), added)
			assert.EqualValues(t, added, actor.Status.Files.Generation)
			revision := store.Get[*v1alpha1.Revision](s, store.Beside(actor, v1alpha1.KindRevision, actor.Status.Revision))
			assert.Equal(t, "golden-"+string(revision.UID), revision.Status.Snapshot)
			template := store.Get[*v1alpha1.SandboxTemplate](s, store.Beside(actor, v1alpha1.KindSandboxTemplate, "coder"))
			assert.Equal(t, "tickets", template.Status.Grants.Policies[0].Name)
			assert.Equal(t, "example", string(store.Get[*corev1.Secret](s, store.Beside(actor, v1alpha1.KindSecret, "ticket-auth")).Data["token"]))
			events, err := s.Events(t.Context(), actor)
			require.NoError(t, err)
			assert.NotEmpty(t, events)
			assert.Greater(t, len(create(t, s, named("a2")).ResourceVersion), 1, "versions go on from where they were")
		})
	}
}

func TestMigrationsApplyTogetherOrNotAtAll(t *testing.T) {
	path, before := fixture(t, oldestFormat)
	db, err := openFile(path, false)
	require.NoError(t, err)
	defer db.Close()
	failure := errors.New("no good")
	drop := func(tx *bbolt.Tx) error { return tx.DeleteBucket(eventsBucket) }
	succeed, fail := func(*bbolt.Tx) error { return nil }, func(*bbolt.Tx) error { return failure }

	require.ErrorContains(t, migrate(db, []migration{drop, fail}, succeed), "from format version 3 to 4, so it stays at 2: no good")
	require.ErrorIs(t, migrate(db, []migration{drop, succeed}, fail), failure)
	assertHolds(t, path, before)

	require.NoError(t, migrate(db, []migration{drop, succeed}, succeed))
	assert.Equal(t, 4, versionOf(t, db))
	require.NoError(t, migrate(db, []migration{fail, fail}, func(tx *bbolt.Tx) error {
		assert.Nil(t, tx.Bucket(eventsBucket))
		return nil
	}))
}

func TestAFileWithAnUnknownKindIsRefusedUntouched(t *testing.T) {
	path, _ := fixture(t, oldestFormat)
	db, err := openFile(path, false)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket(objectsBucket).Put([]byte("Novelty/default/a"), []byte("{}"))
	}))
	require.NoError(t, db.Close())
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	_, err = Open(path)
	require.ErrorContains(t, err, `the kind "Novelty"`)
	assertHolds(t, path, before)
}

func TestAFullDiskRefusesNewObjectsAndTakesChanges(t *testing.T) {
	dir := t.TempDir()
	small, path := disk.Mount(t, dir, 16<<20), filepath.Join(dir, "store.db")
	s := open(t, path)
	kept, gone := create(t, s, named("kept")), create(t, s, named("gone"))
	small.Fill(0)

	large, edited := named("large"), kept.DeepCopy()
	large.Spec.Params = map[string]string{"a": strings.Repeat("a", 1<<20)}
	edited.Status.InheritedParams = large.Spec.Params
	batch := []*request{
		{steps: []step{{store.KeyOf(large), creation(large)}}, done: make(chan struct{})},
		{steps: []step{{store.KeyOf(kept), statusUpdate(edited)}}, done: make(chan struct{})},
	}
	s.commit(batch)
	require.ErrorIs(t, batch[0].err, syscall.ENOSPC)
	require.NoError(t, batch[1].err)
	require.NoError(t, s.Close())

	s = open(t, path)
	require.NoError(t, s.Delete(t.Context(), store.KeyOf(gone), gone.UID))
	assert.Len(t, s.List(v1alpha1.KindActor, ""), 1)
	assert.NotEmpty(t, store.Get[*v1alpha1.Actor](s, store.KeyOf(kept)).Status.InheritedParams)
	small.Free()
	create(t, s, large)
}
