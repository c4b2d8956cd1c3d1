package main

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func newLayer(dir string, compress bool) (v1.Layer, error) {
	content, err := archive(os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	if !compress {
		return static.NewLayer(content, types.OCIUncompressedLayer), nil
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// archive leaves out owners and times, so that a layer's digest changes only with its files.
func archive(files fs.FS) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return addEntry(w, files, path, entry)
	})
	if err != nil {
		return nil, err
	}
	err = w.Close()
	return out.Bytes(), err
}

func addEntry(w *tar.Writer, files fs.FS, path string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	var link string
	var content []byte
	switch entry.Type() {
	case fs.ModeSymlink:
		link, err = fs.ReadLink(files, path)
	case 0:
		content, err = fs.ReadFile(files, path)
	}
	if err != nil {
		return err
	}
	found, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	err = w.WriteHeader(&tar.Header{
		Name: path, Typeflag: found.Typeflag, Linkname: link, Mode: found.Mode, Size: found.Size, ModTime: time.Unix(0, 0),
	})
	if err != nil {
		return err
	}
	_, err = w.Write(content)
	return err
}
