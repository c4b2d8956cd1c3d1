package image_test

import (
	"archive/tar"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func zeros(count, bytes int) (files []file) {
	content := strings.Repeat("\x00", bytes)
	for i := range count {
		files = append(files, file{Name: strconv.Itoa(i), Content: content})
	}
	return files
}

// attempt fails to pull an image, and reports whether any unpacking was begun.
func (s testStore) attempt(t *testing.T, ref string) (unpacked bool, err error) {
	t.Helper()
	err = s.pullError(t, ref, image.PullOptions{Progress: func(image.Progress) { unpacked = true }})
	return unpacked, err
}

func TestAnUnpackKeepsAReserveAndWaitsForRoom(t *testing.T) {
	// Each would fit in the 10 MiB that are free, but not beside the reserve of 3.2 MiB.
	// Noise does not compress, so its download takes as much room again until it is unpacked.
	noise := make([]byte, 9<<19)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, files := range map[string][]file{
		"one file": zeros(1, 9<<20), "many files": zeros(1100, 8<<10), "a file beside its download": {{Name: "0", Content: string(noise)}},
	} {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, image.Options{})
			small := disk.Mount(t, store.dir, 64<<20)
			_, err := image.Open(store.dir, image.Options{})
			require.NoError(t, err)
			small.Fill(10 << 20)
			ref := registry.Start(t, registry.Options{}).Push(t, "large:1", ociimage.New(t, v1.Config{}, files...))

			for i := range 3 {
				unpacked, err := store.attempt(t, ref)
				assert.ErrorIs(t, err, syscall.ENOSPC)
				assert.ErrorContains(t, err, "free at least")
				assert.Equal(t, i == 0, unpacked)
			}
			store.mustPull(t, layout(t, []file{{Name: "small"}}))
			small.Free()
			assert.Len(t, read(t, store.mustPull(t, ref), "0"), len(files[0].Content))
		})
	}
}

func TestAnUnpackLeavesInodes(t *testing.T) {
	store := newStoreInMemory(t)
	require.NoError(t, unix.Mount("", store.dir, "", unix.MS_REMOUNT, "nr_inodes=1000"))
	ref := layout(t, zeros(970, 0))
	for i := range 2 {
		unpacked, err := store.attempt(t, ref)
		assert.ErrorContains(t, err, "inodes")
		assert.Equal(t, i == 0, unpacked)
	}
}

func TestABadLayerIsUnpackedAgainOnlyOnceItHasChanged(t *testing.T) {
	store := newStore(t, image.Options{})
	dangling := layout(t, []file{{Name: "first"}, {Name: "link", Type: tar.TypeLink, Link: "absent"}})

	dir, good := t.TempDir(), versioned(t, "1")
	damaged := ociimage.WriteLayout(t, dir, "", good)
	manifest, err := good.Manifest()
	require.NoError(t, err)
	blob := filepath.Join(dir, "blobs", "sha256", manifest.Layers[0].Digest.Hex)
	require.NoError(t, os.Rename(blob, blob+".good"))
	require.NoError(t, os.WriteFile(blob, ociimage.Gzip(t, ociimage.Tar(t)), 0o644))

	for _, ref := range []string{dangling, damaged} {
		unpacked, first := store.attempt(t, ref)
		assert.True(t, unpacked)
		unpacked, again := store.attempt(t, ref)
		assert.False(t, unpacked)
		assert.EqualError(t, again, first.Error())
	}
	require.NoError(t, os.Rename(blob+".good", blob))
	assert.Equal(t, "1", read(t, store.mustPull(t, damaged), "version"))
}
