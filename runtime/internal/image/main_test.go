package image_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

type file = ociimage.File

// childStore names the variable that makes the test binary another user of a store.
const childStore = "SLUICE_TEST_IMAGE_STORE"

func TestMain(m *testing.M) {
	if dir := os.Getenv(childStore); dir != "" {
		run := holdImage
		if os.Getenv(childCrash) != "" {
			run = pullUntilCrash
		}
		if err := run(dir, os.Args[1]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// holdImage pulls an image, says so, and keeps its lease until standard input ends.
func holdImage(dir, ref string) error {
	store, err := image.Open(dir, image.Options{})
	if err != nil {
		return err
	}
	pulled, err := store.Pull(context.Background(), ref, image.PullOptions{})
	if err != nil {
		return err
	}
	defer pulled.Release()
	fmt.Println("pulled")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

type testStore struct {
	*image.Store
	dir string
}

// newStore also hides the user's own Docker credentials.
func newStore(t *testing.T, opts image.Options) testStore {
	t.Helper()
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE"} {
		t.Setenv(name, t.TempDir())
	}
	dir := filepath.Join(t.TempDir(), "images")
	store, err := image.Open(dir, opts)
	require.NoError(t, err)
	return testStore{store, dir}
}

// newStoreInMemory has a file system to itself, where blocks can be counted and a sync costs nothing.
func newStoreInMemory(t *testing.T) testStore {
	t.Helper()
	store := newStore(t, image.Options{})
	disk.Mount(t, store.dir, 64<<20)
	_, err := image.Open(store.dir, image.Options{})
	require.NoError(t, err)
	return store
}

func (s testStore) mustPull(t *testing.T, ref string) *image.Image {
	t.Helper()
	pulled, err := s.Pull(t.Context(), ref, image.PullOptions{})
	require.NoError(t, err)
	t.Cleanup(pulled.Release)
	return pulled
}

// pullError checks that a pull fails with one line that names the image, and leaves nothing behind.
func (s testStore) pullError(t *testing.T, ref string, opts image.PullOptions) error {
	t.Helper()
	before := s.contents(t)
	_, err := s.Pull(t.Context(), ref, opts)
	require.ErrorContains(t, err, ref)
	assert.NotContains(t, err.Error(), "\n")
	assert.Equal(t, before, s.contents(t))
	return err
}

// contents lists what is in the store's own directories.
func (s testStore) contents(t *testing.T) []string {
	t.Helper()
	return s.glob(t, "*/*")
}

func (s testStore) glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, pattern))
	require.NoError(t, err)
	return paths
}

// versioned returns an image whose file /version has this content.
func versioned(t *testing.T, version string) v1.Image {
	t.Helper()
	return ociimage.New(t, v1.Config{}, file{Name: "version", Content: version})
}

func view(t *testing.T, pulled *image.Image) string {
	t.Helper()
	root, err := pulled.View()
	require.NoError(t, err)
	return root
}

// sameFile reports whether two images keep a file of their lowest layers in one place.
func sameFile(t *testing.T, a, b *image.Image, name string) bool {
	t.Helper()
	lowest := func(of *image.Image) *image.Image { return &image.Image{Layers: of.Layers[len(of.Layers)-1:]} }
	return os.SameFile(lstat(t, lowest(a), name), lstat(t, lowest(b), name))
}

func read(t *testing.T, pulled *image.Image, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(view(t, pulled), name))
	require.NoError(t, err)
	return string(content)
}
