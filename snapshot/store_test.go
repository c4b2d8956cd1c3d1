package snapshot_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

func open(t testing.TB, dir string) *snapshot.Store {
	t.Helper()
	store, err := snapshot.Open(dir)
	require.NoError(t, err)
	return store
}

func seal(t *testing.T, store *snapshot.Store, name string, artifacts *snapshot.Artifacts) *snapshot.Writer {
	t.Helper()
	writer, err := store.Begin(name, artifacts)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), []byte("abc"), 0o600))
	_, err = writer.Seal(snapshot.Manifest{Runsc: "r1", CPUFeatures: []string{"avx", "sse"}})
	require.NoError(t, err)
	return writer
}

func TestASnapshotExistsOnlyOncePublished(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	writer := seal(t, store, "golden", nil)
	_, err := store.Load(t.Context(), "golden")
	require.ErrorIs(t, err, snapshot.ErrNotFound)

	require.NoError(t, writer.Publish(t.Context()))
	require.NoError(t, writer.Discard())
	abandoned := seal(t, store, "abandoned", nil)

	store = open(t, dir)
	assert.NoDirExists(t, abandoned.ImageDir())
	names, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"golden"}, names)
	snap, err := store.Load(t.Context(), "golden")
	require.NoError(t, err)
	assert.Equal(t, snapshot.FormatVersion, snap.Manifest.FormatVersion)
	assert.Equal(t, []snapshot.File{{
		Name: "pages.img", Size: 3, SHA256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
	}}, snap.Manifest.Files)
}

func TestADeletedSnapshotLeavesNoManifestInMemory(t *testing.T) {
	store := open(t, t.TempDir())
	require.NoError(t, seal(t, store, "s", nil).Publish(t.Context()))
	described, err := store.Describe(t.Context(), "s")
	require.NoError(t, err)
	manifest := weak.Make(described)
	runtime.GC()
	require.NotNil(t, manifest.Value(), "it is cached while the snapshot exists")

	require.NoError(t, store.Delete(t.Context(), "s"))
	runtime.GC()
	assert.Nil(t, manifest.Value())
	runtime.KeepAlive(store)
}

func TestAPublishedSnapshotIsNeverReplaced(t *testing.T) {
	store := open(t, t.TempDir())
	first, second := seal(t, store, "s", nil), seal(t, store, "s", nil)
	require.NoError(t, first.Publish(t.Context()))
	require.ErrorIs(t, second.Publish(t.Context()), snapshot.ErrExists)
	_, err := store.Begin("s", nil)
	assert.ErrorIs(t, err, snapshot.ErrExists)
}

func TestLoadNamesWhatIsWrongAndKeepsTheSnapshot(t *testing.T) {
	for name, tc := range map[string]struct{ file, content, want string }{
		"truncated":        {"image/pages.img", "ab", "pages.img has 2 bytes and should have 3"},
		"altered":          {"image/pages.img", "abd", "pages.img does not match its checksum"},
		"altered manifest": {"manifest.json", `{"formatVersion":1}`, "manifest.json does not match its checksum"},
		"newer format":     {"manifest.json", `{"formatVersion":99,"files":7}`, "format version 99"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			store := open(t, dir)
			require.NoError(t, seal(t, store, "s", nil).Publish(t.Context()))
			path := filepath.Join(dir, "s", tc.file)
			require.NoError(t, os.WriteFile(path+".new", []byte(tc.content), 0o600))
			require.NoError(t, os.Rename(path+".new", path))

			_, err := store.Load(t.Context(), "s")
			require.ErrorContains(t, err, tc.want)
			assert.FileExists(t, path)
		})
	}
}

func TestCheckHostNamesTheMismatch(t *testing.T) {
	m := snapshot.Manifest{Architecture: runtime.GOARCH, Runsc: "r1", CPUFeatures: []string{"avx", "sse"}}
	require.NoError(t, m.CheckHost("r1", []string{"avx", "avx2", "sse"}))
	require.ErrorContains(t, m.CheckHost("r2", m.CPUFeatures), "made by runsc r1, and this is runsc r2")
	assert.ErrorContains(t, m.CheckHost("r1", []string{"sse"}), "lacks: avx")
}

func TestNamesStayInsideTheStore(t *testing.T) {
	store := open(t, t.TempDir())
	for _, name := range []string{"", "..", "../x", "a/b", ".staging"} {
		assert.Error(t, store.Delete(t.Context(), name), name)
	}
}

func TestArtifactsLiveUntilTheirLastReferenceIsReleased(t *testing.T) {
	dir, builder, clone := t.TempDir(), t.TempDir(), t.TempDir()
	store := open(t, dir)
	artifacts, err := store.NewArtifacts(builder)
	require.NoError(t, err)
	require.NoError(t, seal(t, store, "golden", artifacts).Publish(t.Context()))
	require.NoError(t, store.ReleaseArtifacts(builder))

	copied := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	open(t, copied)
	assert.DirExists(t, filepath.Join(copied, ".artifacts", filepath.Base(artifacts.Dir)), "a backup without hard links")

	store = open(t, dir)
	snap, err := store.Load(t.Context(), "golden")
	require.NoError(t, err)
	retained, err := store.RetainArtifacts(snap, clone)
	require.NoError(t, err)
	require.NoError(t, store.Delete(t.Context(), "golden"))
	require.NoError(t, store.Delete(t.Context(), "golden"))
	assert.DirExists(t, retained.Dir)

	require.NoError(t, store.ReleaseArtifacts(clone))
	assert.NoDirExists(t, artifacts.Dir)
}
