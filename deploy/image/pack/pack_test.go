package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func layerWithProgram(t *testing.T, content string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "app"), []byte(content), 0o700))
	return dir
}

func TestArchiveKeepsModesAndLinks(t *testing.T) {
	dir := layerWithProgram(t, "program")
	require.NoError(t, os.Symlink("app", filepath.Join(dir, "link")))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "tmp"), 0o700))
	require.NoError(t, os.Chmod(filepath.Join(dir, "tmp"), 0o777|fs.ModeSticky))
	opts := options{name: "app:1", archive: filepath.Join(t.TempDir(), "image.tar"), entrypoint: "/app", compress: true}
	_, err := pack(opts, []string{dir})
	require.NoError(t, err)

	image, err := tarball.ImageFromPath(opts.archive, nil)
	require.NoError(t, err)
	config, err := image.ConfigFile()
	require.NoError(t, err)
	assert.Equal(t, []string{"/app"}, config.Config.Entrypoint)
	content := mutate.Extract(image)
	defer content.Close()
	headers := map[string]tar.Header{}
	for files := tar.NewReader(content); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		headers[header.Name] = *header
	}
	assert.EqualValues(t, 0o700, headers["app"].Mode)
	assert.EqualValues(t, 0o1777, headers["tmp"].Mode)
	assert.Equal(t, "app", headers["link"].Linkname)
}

func TestDigestFollowsContentAndNotTimes(t *testing.T) {
	digest := func(dir string) string {
		hash, err := pack(options{name: "app:1", archive: filepath.Join(t.TempDir(), "image.tar")}, []string{dir})
		require.NoError(t, err)
		return hash.String()
	}
	older := layerWithProgram(t, "one")
	require.NoError(t, os.Chtimes(filepath.Join(older, "app"), time.Time{}, time.Unix(1e9, 0)))
	assert.Equal(t, digest(older), digest(layerWithProgram(t, "one")))
	assert.NotEqual(t, digest(older), digest(layerWithProgram(t, "two")))
}
