package image_test

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

func layout(t *testing.T, layers ...[]file) string {
	t.Helper()
	var archives [][]byte
	for _, files := range layers {
		archives = append(archives, ociimage.Tar(t, files...))
	}
	return ociimage.WriteLayout(t, t.TempDir(), "", ociimage.FromLayers(t, v1.Config{}, archives...))
}

func lstat(t *testing.T, pulled *image.Image, name string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(filepath.Join(view(t, pulled), name))
	require.NoError(t, err)
	return info
}

func TestLayersStackAsUnderDocker(t *testing.T) {
	pulled := newStore(t, image.Options{}).mustPull(t, layout(t, []file{
		{Name: "deleted"}, {Name: "deleted-dir/a"}, {Name: "opaque/lower"}, {Name: "was-dir/a"},
		{Name: "original", Content: "shared"}, {Name: "replaced", Content: "lower"},
		ociimage.Dir("usr/lib"), ociimage.Symlink("lib", "/usr/lib"),
	}, []file{
		{Name: ".wh.deleted"}, {Name: ".wh.deleted-dir"},
		{Name: "opaque/before"}, {Name: "opaque/.wh..wh..opq"}, {Name: "opaque/after"},
		{Name: "was-dir", Content: "file"}, {Name: "replaced", Content: "upper"},
		{Name: "hard", Type: tar.TypeLink, Link: "original"}, {Name: "lib/libc.so"},
	}))

	var names []string
	require.NoError(t, fs.WalkDir(os.DirFS(view(t, pulled)), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	assert.Equal(t, []string{
		".", "hard", "lib", "opaque", "opaque/after", "opaque/before", "original", "replaced",
		"usr", "usr/lib", "usr/lib/libc.so", "was-dir",
	}, names)
	assert.Equal(t, "upper", read(t, pulled, "replaced"))
	assert.Equal(t, "file", read(t, pulled, "was-dir"))
	assert.True(t, os.SameFile(lstat(t, pulled, "original"), lstat(t, pulled, "hard")))
	target, err := os.Readlink(filepath.Join(view(t, pulled), "lib"))
	require.NoError(t, err)
	assert.Equal(t, "/usr/lib", target)
}

func TestOwnersModesAndAttributesAreKeptBehindAClosedDirectory(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	store := newStore(t, image.Options{})
	pulled := store.mustPull(t, layout(t, []file{
		{Name: "bin/su", Mode: 0o4755, UID: 12, GID: 34, Xattrs: map[string]string{"user.note": "kept"}},
		{Name: "tmp", Type: tar.TypeDir, Mode: 0o1777},
		{Name: "pipe", Type: tar.TypeFifo, Mode: 0o666},
	}))

	for name, want := range map[string]fs.FileMode{
		".":      fs.ModeDir | 0o755,
		"bin":    fs.ModeDir | 0o755,
		"bin/su": fs.ModeSetuid | 0o755,
		"tmp":    fs.ModeDir | fs.ModeSticky | 0o777,
		"pipe":   fs.ModeNamedPipe | 0o666,
	} {
		assert.Equal(t, want, lstat(t, pulled, name).Mode(), name)
	}
	owner := lstat(t, pulled, "bin/su").Sys().(*syscall.Stat_t)
	assert.Equal(t, []uint32{12, 34}, []uint32{owner.Uid, owner.Gid})
	value := make([]byte, 16)
	n, err := unix.Getxattr(filepath.Join(view(t, pulled), "bin/su"), "user.note", value)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(value[:n]))

	ownRoot := store.mustPull(t, layout(t, []file{{Name: "./", Type: tar.TypeDir, Mode: 0o775}}))
	assert.Equal(t, fs.ModeDir|0o775, lstat(t, ownRoot, ".").Mode())

	require.NoError(t, os.Chmod(store.dir, 0o755))
	_, err = image.Open(store.dir, image.Options{})
	require.NoError(t, err)
	info, err := os.Stat(store.dir)
	require.NoError(t, err)
	assert.Equal(t, fs.ModeDir|0o700, info.Mode())

	require.NoError(t, os.Chown(store.dir, 12, 34))
	_, err = image.Open(store.dir, image.Options{})
	assert.ErrorContains(t, err, "belongs to user 12")
}

func TestLayersCannotTouchWhatIsOutsideTheRoot(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	climb := "../../../../../../../../../.." + outside
	for attempt, files := range map[string][]file{
		"parent entries":    {{Name: climb + "/victim", Content: "x"}, {Name: climb + "/new"}},
		"absolute entry":    {{Name: victim, Content: "x"}},
		"absolute symlink":  {ociimage.Symlink("out", outside), {Name: "out/victim", Content: "x"}},
		"relative symlink":  {ociimage.Symlink("out", climb), {Name: "out/victim", Content: "x"}},
		"overwritten link":  {ociimage.Symlink("out", victim), {Name: "out", Content: "x"}},
		"hard link":         {{Name: "in", Type: tar.TypeLink, Link: climb + "/victim", Mode: 0o777}},
		"hard link to link": {ociimage.Symlink("out", victim), {Name: "in", Type: tar.TypeLink, Link: "out", Mode: 0o777}},
		"whiteout":          {ociimage.Symlink("out", outside), {Name: "out/.wh.victim"}},
		"opaque whiteout":   {ociimage.Symlink("out", outside), {Name: "out/.wh..wh..opq"}},
	} {
		t.Run(attempt, func(t *testing.T) {
			require.NoError(t, os.WriteFile(victim, []byte("intact"), 0o600))

			// The entries may be confined or refused.
			if pulled, err := newStore(t, image.Options{}).Pull(t.Context(), layout(t, files), image.PullOptions{}); err == nil {
				pulled.Release()
			} else {
				assert.ErrorContains(t, err, "layer 1 of 1")
			}

			host := &image.Image{Layers: []string{outside}}
			assert.Equal(t, "intact", read(t, host, "victim"))
			assert.Equal(t, fs.FileMode(0o600), lstat(t, host, "victim").Mode())
			assert.EqualValues(t, 1, lstat(t, host, "victim").Sys().(*syscall.Stat_t).Nlink)
			assert.NoFileExists(t, filepath.Join(outside, "new"))
		})
	}
}
