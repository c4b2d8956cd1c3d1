package snapshot_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

// fixture copies the store that the release of a format version wrote: "golden", and "actor", which descends from it.
func fixture(t *testing.T, version int) (dir string) {
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fmt.Sprint("testdata/v", version))))
	return dir
}

func assertIsFixtureActor(t *testing.T, store *snapshot.Store) *snapshot.Snapshot {
	snap, err := store.Load(t.Context(), "actor")
	require.NoError(t, err)
	assert.Equal(t, map[string]string{
		"checkpoint.img": "state of actor",
		"pages.img":      strings.Repeat("c", pageBytes) + strings.Repeat("x", pageBytes) + strings.Repeat("a", pageBytes),
	}, contents(t, snap.ImageDir()))
	assert.Equal(t, []string{"/app"}, snap.Manifest.Containers[0].Spec.Process.Args)
	assert.Equal(t, []string{"user"}, snap.Manifest.Params)
	retained, err := store.RetainArtifacts(snap, t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, "juggling", contents(t, retained.Dir)["skill"])
	return snap
}

// contents maps the path of each file below dir to its bytes.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(content)
		return err
	}))
	return files
}

func TestEveryFormatVersionIsReadAndServesAsABase(t *testing.T) {
	for version := snapshot.OldestFormatVersion; version <= snapshot.FormatVersion; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			dir := fixture(t, version)
			store := uncached(open(t, dir))
			require.NoError(t, store.Delete(t.Context(), "golden"))
			snap := assertIsFixtureActor(t, store)
			assert.Equal(t, version, snap.Manifest.FormatVersion)

			writer, err := store.Begin("next", nil)
			require.NoError(t, err)
			next := bytes.Repeat([]byte("a"), 2*pageBytes)
			require.NoError(t, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), next, 0o600))
			writer.DiffAgainst(snap.Base())
			sealed, err := writer.Seal(snapshot.Manifest{})
			require.NoError(t, err)
			assert.Equal(t, snap.Base(), sealed.Manifest.Base)
			require.NoError(t, writer.Publish(t.Context()))
			require.NoError(t, store.Delete(t.Context(), "actor"))
			loaded, err := open(t, dir).Load(t.Context(), "next")
			require.NoError(t, err)
			assert.Equal(t, string(next), contents(t, loaded.ImageDir())["pages.img"])
		})
	}
}

const newerManifest = `{"formatVersion":99,"files":7}`

func TestANewerSnapshotAndWhatItMayNeedAreLeftUntouched(t *testing.T) {
	server, dir, ctx := startS3(t), fixture(t, snapshot.FormatVersion), t.Context()
	assertIsFixtureActor(t, open(t, dir))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "actor", "manifest.json"), []byte(newerManifest), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "actor", "shared"), nil, 0o600))
	require.NoError(t, os.Chtimes(filepath.Join(dir, "actor", "shared"), time.Time{}, time.Now().Add(-time.Hour)))
	own, cached, artifacts := contents(t, dir+"/actor"), contents(t, dir+"/.images/actor"), contents(t, dir+"/.artifacts")

	for _, store := range []*snapshot.Store{uncached(open(t, dir)), uncached(share(t, server, dir, 1))} {
		_, err := store.Load(ctx, "actor")
		require.ErrorIs(t, err, snapshot.ErrNewerFormat)
		require.ErrorContains(t, err, fmt.Sprint("format version 99, and this release reads up to ", snapshot.FormatVersion))
		require.ErrorIs(t, store.Delete(ctx, "actor"), snapshot.ErrNewerFormat)
		_, err = store.RunscBuilds()
		require.ErrorContains(t, err, "snapshot actor")
		_, err = store.Begin("actor", nil)
		require.ErrorIs(t, err, snapshot.ErrExists)
		publish(t, store, "other", "abc", "")
		require.NoError(t, store.Delete(ctx, "other"))
		require.NoError(t, store.Delete(ctx, "golden"))
	}
	open(t, dir)
	assert.Equal(t, own, contents(t, dir+"/actor"))
	assert.Equal(t, cached, contents(t, dir+"/.images/actor"))
	assert.Equal(t, artifacts, contents(t, dir+"/.artifacts"))
	assert.Len(t, namesIn(t, dir, ".bases"), 1)
}

func TestANewerSnapshotInTheBucketIsLeftUntouched(t *testing.T) {
	server := startS3(t)
	server.Put(t, "state", "team/a/snapshots/s/manifest.json", []byte(newerManifest))
	server.Put(t, "state", "team/a/snapshots/s/unknown", []byte("abc"))
	store := share(t, server, t.TempDir(), 1)
	_, err := store.Load(t.Context(), "s")
	require.ErrorIs(t, err, snapshot.ErrNewerFormat)
	require.ErrorIs(t, store.Delete(t.Context(), "s"), snapshot.ErrNewerFormat)
	for _, request := range server.Requests() {
		assert.Equal(t, "GET", request.Method, request.Path)
	}
}
