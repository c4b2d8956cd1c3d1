package image_test

import (
	"archive/tar"
	"bytes"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func TestAnImagePastALimitIsRefusedOnce(t *testing.T) {
	store := newStore(t, image.Options{Limits: image.Limits{Bytes: 1 << 20, Entries: 10}})
	padded := append(ociimage.Tar(t, file{Name: "a"}), make([]byte, 2<<20)...)
	for _, c := range []struct{ ref, says string }{
		{layout(t, zeros(1, 2<<20)), "limit of 1048576 bytes"},
		{layout(t, zeros(1, 600<<10), zeros(1, 600<<10)), "limit of 1048576 bytes"},
		{ociimage.WriteLayout(t, t.TempDir(), "", ociimage.FromLayers(t, v1.Config{}, ociimage.Zstd(t, padded))), "limit of 1048576 bytes"},
		{ociimage.WriteArchive(t, t.TempDir()+"/saved.tar", ociimage.New(t, v1.Config{}, zeros(11, 0)...)), "limit of 10 files"},
		{layout(t, []file{{Name: strings.Repeat("d/", 10) + "f"}}), "limit of 10 files"},
		{layout(t, []file{{Name: "a", Xattrs: map[string]string{"user.a": strings.Repeat("x", 3000)}}}), "names and attributes"},
	} {
		for i := range 2 {
			unpacked, err := store.attempt(t, c.ref)
			assert.ErrorContains(t, err, c.says)
			assert.Equal(t, i == 0, unpacked, c.says)
		}
	}
	store.mustPull(t, layout(t, zeros(10, 100<<10)))
}

func TestAFileOverTheDefaultLimitIsRefusedBeforeItIsWritten(t *testing.T) {
	var layer bytes.Buffer
	require.NoError(t, tar.NewWriter(&layer).WriteHeader(&tar.Header{Name: "huge", Size: 128<<30 + 1}))
	ref := ociimage.WriteLayout(t, t.TempDir(), "", ociimage.FromLayers(t, v1.Config{}, layer.Bytes()))
	assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, ref, image.PullOptions{}), "limit of 128 GiB")
}

func TestAStoredLayerCountsTowardsTheLimits(t *testing.T) {
	reg := registry.Start(t, registry.Options{})
	store := newStore(t, image.Options{Limits: image.Limits{Bytes: 1 << 20, Entries: 10}})
	base := append(ociimage.Tar(t, zeros(6, 0)...), make([]byte, 600<<10)...)
	store.mustPull(t, reg.Push(t, "app:base", ociimage.FromLayers(t, v1.Config{}, base)))
	for says, upper := range map[string][]file{"limit of 10 files": zeros(5, 0), "limit of 1048576 bytes": zeros(1, 600<<10)} {
		ref := reg.Push(t, "app:upper", ociimage.FromLayers(t, v1.Config{}, base, ociimage.Tar(t, upper...)))
		assert.ErrorContains(t, store.pullError(t, ref, image.PullOptions{}), says)
	}
}

func TestAFileThatIsCopiedForALinkCountsTowardsTheLimits(t *testing.T) {
	ref := layout(t, zeros(1, 600<<10), []file{{Name: "link", Type: tar.TypeLink, Link: "0"}})
	store := newStore(t, image.Options{Limits: image.Limits{Bytes: 1 << 20}})
	assert.ErrorContains(t, store.pullError(t, ref, image.PullOptions{}), "limit of 1048576 bytes")
}
