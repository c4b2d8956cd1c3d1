package filecopy_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/filecopy"
)

var local filecopy.Local

func to(path, name string) filecopy.Destination {
	return filecopy.Destination{Path: path, Name: name}
}

func TestCopiesLandWhereCpWouldPutThem(t *testing.T) {
	source := filepath.Join(t.TempDir(), "tree")
	require.NoError(t, os.MkdirAll(source+"/sub", 0o755))
	require.NoError(t, os.WriteFile(source+"/sub/run", []byte("content"), 0o700))
	require.NoError(t, os.Symlink("sub/run", source+"/link"))

	for _, tc := range []struct{ from, to, want string }{
		{"", "/new", "/new/link"},
		{"", "", "/tree/link"},
		{"/.", "", "/sub/run"},
		{"/sub/run", "", "/run"},
		{"/link", "/a/b/renamed", "/a/b/renamed"},
		{"/sub/run", "/made/", "/made/run"},
	} {
		dest := t.TempDir()
		var stream bytes.Buffer
		require.NoError(t, filecopy.Pack(&stream, local, source+tc.from))
		require.NoError(t, filecopy.Unpack(&stream, local, to(dest+tc.to, "")), "%+v", tc)
		content, err := os.ReadFile(dest + tc.want)
		require.NoError(t, err, "%+v", tc)
		assert.Equal(t, "content", string(content))
		info, err := os.Stat(dest + tc.want)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o700), info.Mode())
	}
}

func stream(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var buf bytes.Buffer
	archive := tar.NewWriter(&buf)
	for _, header := range headers {
		require.NoError(t, archive.WriteHeader(&header))
	}
	return &buf
}

func TestAHostileStreamWritesNothingOutsideTheCopy(t *testing.T) {
	top := tar.Header{Name: "out", Typeflag: tar.TypeDir, Mode: 0o755}
	for name, entries := range map[string][]tar.Header{
		"dot-dot":        {top, {Name: "out/../escaped", Typeflag: tar.TypeReg}},
		"sibling":        {top, {Name: "escaped", Typeflag: tar.TypeReg}},
		"through a link": {top, {Name: "out/up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "out/up/escaped", Typeflag: tar.TypeReg}},
		"device":         {top, {Name: "out/disk", Typeflag: tar.TypeBlock}},
		"link on top":    {{Name: "out", Typeflag: tar.TypeSymlink, Linkname: "."}, {Name: "out/escaped", Typeflag: tar.TypeReg}},
	} {
		dest := t.TempDir()
		require.Error(t, filecopy.Unpack(stream(t, entries...), local, to(dest, "out")), name)
		assert.NoFileExists(t, dest+"/escaped", name)
	}
}

func TestTheStreamChoosesNeitherNameNorSetUserID(t *testing.T) {
	dest := t.TempDir()
	require.NoError(t, filecopy.Unpack(stream(t, tar.Header{Name: ".bashrc", Typeflag: tar.TypeReg, Mode: 0o4700}), local, to(dest, "asked")))
	info, err := os.Stat(dest + "/asked")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode())
}

func TestABrokenStreamKeepsTheOldFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte("old"), 0o600))
	require.Error(t, filecopy.Unpack(stream(t, tar.Header{Name: "file", Typeflag: tar.TypeReg, Size: 9}), local, to(file, "")))
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "old", string(content))
}

func TestAPipeIsWrittenIntoAndNotReplaced(t *testing.T) {
	source, pipe := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, os.WriteFile(source, []byte("content"), 0o600))
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	reader, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()

	var packed bytes.Buffer
	require.NoError(t, filecopy.Pack(&packed, local, source))
	require.NoError(t, filecopy.Unpack(&packed, local, to(pipe, "")))
	content, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, "content", string(content))
}

func TestAnyArchiveIsExtractedIntoADirectory(t *testing.T) {
	dest := filepath.Join(t.TempDir(), "made")
	require.NoError(t, filecopy.Extract(stream(t,
		tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "from git archive"}},
		tar.Header{Name: "./", Typeflag: tar.TypeDir},
		tar.Header{Name: "no/entry/for/these", Typeflag: tar.TypeReg, Mode: 0o644},
		tar.Header{Name: "/absolute", Typeflag: tar.TypeLink, Linkname: "no/entry/for/these"},
		tar.Header{Name: "/absolute", Typeflag: tar.TypeLink, Linkname: "no/entry/for/these"},
	), local, dest))
	first, err := os.Stat(dest + "/no/entry/for/these")
	require.NoError(t, err)
	second, err := os.Stat(dest + "/absolute")
	require.NoError(t, err)
	assert.True(t, os.SameFile(first, second))
	entries, err := os.ReadDir(dest)
	require.NoError(t, err)
	assert.Len(t, entries, 2, "nothing temporary is left")

	for complaint, input := range map[string]*bytes.Buffer{
		"is empty":         {},
		"uncompressed tar": bytes.NewBuffer(bytes.Repeat([]byte("not tar "), 100)),
		"outside the copy": stream(t, tar.Header{Name: "stolen", Typeflag: tar.TypeLink, Linkname: "../secret"}),
	} {
		assert.ErrorContains(t, filecopy.Extract(input, local, dest), complaint)
	}
}
