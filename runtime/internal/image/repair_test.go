package image_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func lateMarker(t *testing.T) v1.Image {
	return ociimage.FromLayers(t, v1.Config{}, ociimage.Tar(t, file{Name: "version", Content: "1"}, file{Name: "d/old"}),
		ociimage.Tar(t, file{Name: "d/sub/new"}, file{Name: "d/" + opaque}))
}

// cacheAsTheFirstReleaseDid leaves an image under its bare ID, without the files that are named.
func (s testStore) cacheAsTheFirstReleaseDid(t *testing.T, ref string, lost ...string) (root string) {
	pulled := s.mustPull(t, ref)
	list := s.glob(t, "roots/*")[0]
	root = strings.TrimSuffix(list, filepath.Ext(list))
	output, err := exec.Command("cp", "-a", mountAsASandbox(t, pulled), root).CombinedOutput()
	require.NoError(t, err, "%s", output)
	pulled.Release()
	for _, pattern := range []string{"roots/*.v1", "layers/*", "uses/*"} {
		for _, path := range s.glob(t, pattern) {
			require.NoError(t, os.RemoveAll(path))
		}
	}
	for _, name := range lost {
		require.NoError(t, os.RemoveAll(filepath.Join(root, name)))
	}
	return root
}

func (s testStore) pullCurrent(t *testing.T, ref string) *image.Image {
	pulled, err := s.Pull(t.Context(), ref, image.PullOptions{MinUnpacker: image.Unpacker})
	require.NoError(t, err)
	t.Cleanup(pulled.Release)
	return pulled
}

func TestACachedImageThatLostAFileIsUnpackedAgainBesideTheOldOne(t *testing.T) {
	store, reg := newStore(t, image.Options{}), registry.Start(t, registry.Options{})
	pinned, tag := reg.Push(t, "app:1", lateMarker(t)), reg.Host+"/app:1"
	old := store.cacheAsTheFirstReleaseDid(t, tag, "d/sub")
	reg.Push(t, "app:1", versioned(t, "moved"))

	requests := len(reg.Requests())
	running := store.mustPull(t, pinned)
	assert.Len(t, reg.Requests(), requests, "the restore of an old snapshot needs no network")

	repaired := store.pullCurrent(t, tag)
	assert.Equal(t, map[string]string{"version": "1", "d/sub/new": ""}, ociimage.Unpacked(t, view(t, repaired)))
	assert.Equal(t, image.Unpacker, repaired.Unpacker)

	reg.Stop()
	assert.Equal(t, repaired.Layers, store.pullCurrent(t, pinned).Layers)
	for _, restored := range []*image.Image{running, store.mustPull(t, pinned)} {
		assert.Equal(t, []string{old}, restored.Layers)
		assert.Zero(t, restored.Unpacker)
	}
	assert.Equal(t, map[string]string{"version": "1"}, ociimage.Unpacked(t, old))
}

func TestACachedImageThatLostNothingIsKeptOnceAndRemovedWhole(t *testing.T) {
	for name, lost := range map[string][]string{"whole": nil, "lost": {"d/sub"}} {
		store, ref := newStore(t, image.Options{}), ociimage.WriteArchive(t, filepath.Join(t.TempDir(), "saved.tar"), lateMarker(t))
		old := store.cacheAsTheFirstReleaseDid(t, ref, lost...)

		pulled := store.pullCurrent(t, ref)
		assert.Equal(t, lost == nil, os.SameFile(lstat(t, pulled, "version"), lstat(t, &image.Image{Layers: []string{old}}, "version")), name)
		assert.Equal(t, lost == nil, len(store.glob(t, "layers/*")) == 0, name)
		require.ErrorIs(t, store.Remove(pulled.Pinned), image.ErrInUse)
		pulled.Release()
		require.NoError(t, store.Remove(pulled.Pinned))
		assert.Empty(t, store.contents(t), name)
	}
}

func TestACachedImageServesAsItIsWhileItsSourceIsGone(t *testing.T) {
	store, dir := newStore(t, image.Options{}), filepath.Join(t.TempDir(), "layout")
	pinned, err := store.Resolve(t.Context(), ociimage.WriteLayout(t, dir, "", lateMarker(t)), image.Auth{})
	require.NoError(t, err)
	old := store.cacheAsTheFirstReleaseDid(t, pinned, "d/sub")
	require.NoError(t, os.Rename(dir, dir+"-away"))

	pulled := store.pullCurrent(t, pinned)
	assert.Equal(t, old, view(t, pulled))
	assert.ErrorContains(t, pulled.RepairErr, dir)

	require.NoError(t, os.Rename(dir+"-away", dir))
	assert.Equal(t, []string{old}, store.pullCurrent(t, pinned).Layers, "the source was asked again at once")
	earlier := time.Now().Add(-2 * time.Hour)
	require.NoError(t, os.Chtimes(old+".failed", earlier, earlier))
	assert.FileExists(t, filepath.Join(view(t, store.pullCurrent(t, pinned)), "d/sub/new"))
}

func TestARootThatIsADirectoryServesAsItIs(t *testing.T) {
	store, ref := newStoreInMemory(t), ociimage.WriteLayout(t, t.TempDir(), "", lateMarker(t))
	old := store.cacheAsTheFirstReleaseDid(t, ref)
	require.NoError(t, os.Rename(old, old+".v1"))

	pulled := store.pullCurrent(t, ref)
	assert.Equal(t, []string{old + ".v1"}, pulled.Layers)
	store.mustRemove(t, pulled)
	assert.Empty(t, store.contents(t))
}
