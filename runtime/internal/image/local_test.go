package image_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

// localForms write an image to a path, over any earlier one, and return its reference.
var localForms = map[string]func(t *testing.T, path string, content v1.Image) string{
	"layout":  func(t *testing.T, path string, c v1.Image) string { return ociimage.WriteLayout(t, path, "v1", c) },
	"archive": func(t *testing.T, path string, c v1.Image) string { return ociimage.WriteArchive(t, path, c) },
	"compressed archive": func(t *testing.T, path string, c v1.Image) string {
		ref := ociimage.WriteArchive(t, path, c)
		plain, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, ociimage.Gzip(t, plain), 0o600))
		return ref
	},
}

func TestLocalImagesKeepTheirFilesAndConfiguration(t *testing.T) {
	config := v1.Config{
		Entrypoint: []string{"/app"}, Cmd: []string{"serve"}, Env: []string{"A=1"},
		User: "app", WorkingDir: "/work", StopSignal: "SIGINT",
	}
	lower, upper := ociimage.Tar(t, file{Name: "a", Content: "1"}), ociimage.Tar(t, file{Name: "b", Content: "2"})
	for form, write := range localForms {
		for layers, content := range map[string]v1.Image{
			"plain first": ociimage.FromLayers(t, config, lower, ociimage.Gzip(t, upper)),
			"zstd first":  ociimage.FromLayers(t, config, ociimage.Zstd(t, lower), upper),
		} {
			t.Run(form+", "+layers, func(t *testing.T) {
				t.Chdir(t.TempDir())
				pulled := newStore(t, image.Options{}).mustPull(t, write(t, "source", content))

				assert.Equal(t, "12", read(t, pulled, "a")+read(t, pulled, "b"))
				assert.Regexp(t, `^[a-z-]+:/.*/source@sha256:[0-9a-f]{64}$`, pulled.Pinned)
				assert.Equal(t, image.Config{
					Entrypoint: []string{"/app"}, Cmd: []string{"serve"}, Env: []string{"A=1"},
					User: "app", WorkingDir: "/work", StopSignal: "SIGINT",
				}, pulled.Config)
			})
		}
	}
}

func TestAPinOutlastsChangesToItsSource(t *testing.T) {
	for form, write := range localForms {
		t.Run(form, func(t *testing.T) {
			store, path := newStore(t, image.Options{}), filepath.Join(t.TempDir(), "source")
			ref := write(t, path, versioned(t, "old"))
			pinned, err := store.Resolve(t.Context(), ref, image.Auth{})
			require.NoError(t, err)
			assert.Equal(t, pinned, store.mustPull(t, ref).Pinned)

			require.NoError(t, os.RemoveAll(path))
			assert.Equal(t, "old", read(t, store.mustPull(t, pinned), "version"))
			again, err := store.Resolve(t.Context(), pinned, image.Auth{})
			require.NoError(t, err)
			assert.Equal(t, pinned, again)
			assert.ErrorIs(t, store.pullError(t, ref, image.PullOptions{}), os.ErrNotExist)

			write(t, path, versioned(t, "the new one"))
			assert.Equal(t, "the new one", read(t, store.mustPull(t, ref), "version"))
			assert.Equal(t, "old", read(t, store.mustPull(t, pinned), "version"))
			assert.Error(t, newStore(t, image.Options{}).pullError(t, pinned, image.PullOptions{}), "a pin gave other content")
		})
	}
}

func TestADirectoryIsUsedInPlace(t *testing.T) {
	store, dir := newStore(t, image.Options{}), t.TempDir()
	t.Chdir(dir)

	pinned, err := store.Resolve(t.Context(), "dir:.", image.Auth{})
	require.NoError(t, err)
	assert.Equal(t, "dir:"+dir, pinned)
	assert.Equal(t, &image.Image{Pinned: pinned, Layers: []string{dir}}, store.mustPull(t, "dir:."))
	require.NoError(t, store.Remove(pinned))
	assert.DirExists(t, dir)
	assert.Empty(t, store.contents(t))
}

func TestBadLocalImagesSayWhatToDo(t *testing.T) {
	store := newStore(t, image.Options{})
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("empty", 0o700))
	require.NoError(t, os.WriteFile("notes.txt", []byte(strings.Repeat("text\n", 200)), 0o600))
	ociimage.WriteLayout(t, "two", "a", versioned(t, "a"))
	ociimage.WriteLayout(t, "two", "b", versioned(t, "b"))
	ociimage.WriteLayout(t, "foreign", "", ociimage.ForArchitecture(t, versioned(t, "a"), "s390x"))
	ociimage.WriteLayout(t, "artifact", "", ociimage.Artifact(t, ociimage.Blob{Title: "a", Content: []byte("a")}))
	require.NoError(t, tarball.MultiRefWriteToFile("two.tar", map[name.Reference]v1.Image{
		name.MustParseReference("app:a"): versioned(t, "a"), name.MustParseReference("app:b"): versioned(t, "b"),
	}))

	for ref, want := range map[string]string{
		"oci:missing":              "no such file or directory; check the path",
		"oci:empty":                "not an OCI layout",
		"oci:notes.txt":            "not an OCI layout",
		"oci:two":                  "several tags (a, b); choose one with oci:DIR:TAG",
		"oci:two:c":                `no tag "c"; choose from a, b`,
		"oci:foreign":              "built for linux/s390x, but this machine is linux/" + runtime.GOARCH,
		"oci:artifact":             "not a container image",
		"docker-archive:missing":   "no such file or directory; check the path",
		"docker-archive:empty":     "not a regular file",
		"docker-archive:notes.txt": "make one with docker save",
		"docker-archive:two.tar":   "holds 2 images",
		"dir:missing":              "no such file or directory; check the path",
		"dir:notes.txt":            "not a directory",
	} {
		assert.ErrorContains(t, store.pullError(t, ref, image.PullOptions{}), want)
	}
	assert.Equal(t, "b", read(t, store.mustPull(t, "oci:two:b"), "version"))
}

func TestAlteredLocalContentIsRefused(t *testing.T) {
	content := ociimage.FromLayers(t, v1.Config{User: "genuine1"}, ociimage.Tar(t, file{Name: "a", Content: "genuine2"}))
	for _, altered := range []string{"genuine1", "genuine2"} {
		dir := t.TempDir()
		ref := ociimage.WriteLayout(t, dir, "", content)
		blobs, err := filepath.Glob(filepath.Join(dir, "blobs/sha256/*"))
		require.NoError(t, err)
		for _, blob := range blobs {
			replaceInFile(t, blob, altered, "tampered")
		}
		assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, ref, image.PullOptions{}), "digest mismatch")
	}

	path := filepath.Join(t.TempDir(), "image.tar")
	ref := ociimage.WriteArchive(t, path, content)
	replaceInFile(t, path, "genuine2", "tampered")
	assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, ref, image.PullOptions{}), "digest mismatch")
}

func replaceInFile(t *testing.T, path, old, replacement string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(content), old, replacement)), 0o600))
}
