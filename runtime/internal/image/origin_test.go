package image_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

// onPrivateLayer returns an image of one fixed layer, under a layer of these files if there are any.
func onPrivateLayer(t *testing.T, upper ...file) v1.Image {
	layers := [][]byte{ociimage.Tar(t, file{Name: "private", Content: "genuine"})}
	if len(upper) > 0 {
		layers = append(layers, ociimage.Tar(t, upper...))
	}
	return ociimage.FromLayers(t, v1.Config{}, layers...)
}

func TestALayerIsDownloadedOnceFromEachRegistry(t *testing.T) {
	var requests atomic.Int32
	reg := onLayer(t, onPrivateLayer(t, file{Name: "1"}), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests.Add(1) == 1 {
			next.ServeHTTP(w, r)
		} // The others get 200 and no content, which would fail a download.
	})
	store := newStore(t, image.Options{})
	first := store.mustPull(t, reg.Host+"/app:1")

	for _, c := range []struct {
		name     string
		content  v1.Image
		requests int32
	}{
		{"app:2", onPrivateLayer(t, file{Name: "2"}), 0},
		{"other:3", onPrivateLayer(t, file{Name: "3"}), 1},
		{"copy:1", onPrivateLayer(t, file{Name: "1"}), 1},
	} {
		ref := reg.Push(t, c.name, c.content)
		requests.Store(1)
		assert.True(t, sameFile(t, first, store.mustPull(t, ref), "private"), c.name)
		assert.Equal(t, c.requests, requests.Load()-1, c.name)
	}
}

func TestKnowingALayersDigestsDoesNotGiveItsFiles(t *testing.T) {
	private := onPrivateLayer(t)
	owner := onLayer(t, private, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/v2/app/") {
			next.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
	forgery := ociimage.Tar(t, file{Name: "private", Content: "forgery"})
	liar := onLayer(t, private, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = w.Write(forgery) })
	store := newStore(t, image.Options{})
	store.mustPull(t, owner.Host+"/app:1")

	for name, claim := range map[string]v1.Image{"its own configuration": onPrivateLayer(t, file{Name: "a"}), "the same configuration": private} {
		assert.ErrorContains(t, store.pullError(t, owner.Push(t, "tenant:1", claim), image.PullOptions{}), "404", name)
		assert.ErrorContains(t, store.pullError(t, liar.Push(t, "app:2", claim), image.PullOptions{}), "digest mismatch", name)

		path := filepath.Join(t.TempDir(), "image.tar")
		saved := ociimage.WriteArchive(t, path, claim)
		replaceInFile(t, path, "genuine", "forgery")
		assert.ErrorContains(t, store.pullError(t, saved, image.PullOptions{}), "digest mismatch", name)
	}

	// A blob that the repository does hold, under the diffID of the private one.
	config, err := private.ConfigFile()
	require.NoError(t, err)
	mislabelled := withDiffIDs(t, ociimage.FromLayers(t, v1.Config{User: "tenant"}, forgery), config.RootFS.DiffIDs)
	assert.ErrorContains(t, store.pullError(t, owner.Push(t, "app:3", mislabelled), image.PullOptions{}), "digest mismatch")
}

// relabelled is an image whose layers are not those that its configuration names.
type relabelled struct {
	v1.Image
	layers []v1.Layer
}

func (r relabelled) Layers() ([]v1.Layer, error) { return r.layers, nil }

func withDiffIDs(t *testing.T, content v1.Image, diffIDs []v1.Hash) v1.Image {
	layers, err := content.Layers()
	require.NoError(t, err)
	config, err := content.ConfigFile()
	require.NoError(t, err)
	config = config.DeepCopy()
	config.RootFS.DiffIDs = diffIDs
	content, err = mutate.ConfigFile(content, config)
	require.NoError(t, err)
	return relabelled{content, layers}
}
