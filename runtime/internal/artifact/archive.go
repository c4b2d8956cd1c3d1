package artifact

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sluice-dev/sluice/runtime/internal/decompress"
)

// The names by which an image's layer deletes from the layers below.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// addTar unpacks a plain, gzip or zstd tar archive.
func (t *tree) addTar(archive *downloaded) error {
	return t.readTar(archive, t.addTarEntry)
}

// addLayer unpacks a layer of an image. Whiteouts apply only to lower layers, wherever they come in this one, so they
// have a pass of their own.
func (t *tree) addLayer(layer *downloaded) error {
	if t.entries > 0 {
		if err := t.readTar(layer, t.hideLower); err != nil {
			return err
		}
	}
	return t.readTar(layer, func(header *tar.Header, content io.Reader) error {
		if strings.HasPrefix(path.Base(header.Name), whiteoutPrefix) {
			return t.spend(0)
		}
		return t.addTarEntry(header, content)
	})
}

func (t *tree) readTar(archive *downloaded, visit func(*tar.Header, io.Reader) error) (err error) {
	defer func() { err = unusable("not a valid tar archive", err) }()
	stream, err := decompress.Reader(archive.fromStart())
	if err != nil {
		return err
	}
	defer stream.Close()
	entries := tar.NewReader(boundedReader{stream, &t.streamLeft, t.tooLarge()})
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

func (t *tree) addTarEntry(header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return t.addDirectory(header.Name)
	case tar.TypeReg, tar.TypeGNUSparse:
		return t.addFile(header.Name, header.FileInfo().Mode(), header.Size, content)
	case tar.TypeSymlink:
		return t.addSymlink(header.Name, header.Linkname)
	case tar.TypeLink:
		return t.addHardLink(header.Name, header.Linkname)
	case tar.TypeXGlobalHeader: // git archive writes the commit ID in one.
		return nil
	}
	return specialFile(header.Name)
}

// hideLower removes what one entry hides in the layers below. It follows no link, so the order of entries is of no account.
func (t *tree) hideLower(header *tar.Header, _ io.Reader) error {
	name, err := cleanName(header.Name)
	if err != nil {
		return err
	}
	hidden, isWhiteout := strings.CutPrefix(path.Base(name), whiteoutPrefix)
	switch {
	case !isWhiteout && header.Typeflag == tar.TypeDir && !t.isDirectory(name):
		return t.remove(name)
	case !isWhiteout:
		return nil
	case path.Base(name) == opaqueWhiteout:
		return t.empty(path.Dir(name))
	case hidden == "" || hidden == "." || hidden == "..":
		return &InvalidError{fmt.Sprintf("whiteout %q names no file", header.Name)}
	}
	return t.remove(path.Join(path.Dir(name), hidden))
}

func (t *tree) addZip(archive *downloaded) (err error) {
	defer func() { err = unusable("not a valid zip archive", err) }()
	// The reader keeps the whole directory in memory, so what it may read to list it is bounded.
	budget := int64(t.limits.Entries)<<9 + 1<<20
	source := &zipSource{archive: archive, left: &budget, exceeded: t.tooManyEntries()}
	reader, err := zip.NewReader(source, archive.Size())
	if err != nil {
		return err
	}
	source.left = nil
	for _, entry := range reader.File {
		if err := t.addZipEntry(entry); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) addZipEntry(entry *zip.File) error {
	if entry.Mode().IsDir() {
		return t.addDirectory(entry.Name)
	}
	content, err := entry.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	switch entry.Mode().Type() {
	case 0:
		return t.addFile(entry.Name, entry.Mode(), int64(entry.UncompressedSize64), content)
	case fs.ModeSymlink:
		return t.addSymlinkFrom(entry.Name, content)
	}
	return specialFile(entry.Name)
}

// zipSource reads an archive within a budget, for as long as it has one.
type zipSource struct {
	archive  *downloaded
	left     *int64
	exceeded error
}

func (z *zipSource) ReadAt(p []byte, offset int64) (int, error) {
	if z.left != nil {
		if *z.left -= int64(len(p)); *z.left < 0 {
			return 0, z.exceeded
		}
	}
	return z.archive.ReadAt(p, offset)
}

func specialFile(name string) error {
	return &InvalidError{fmt.Sprintf("entry %q is a device or another special file; only files, directories and links are allowed", name)}
}

// looksLikeTar reports whether a file, once decompressed, starts with a tar header.
func looksLikeTar(file *downloaded) bool {
	stream, err := decompress.Reader(file.fromStart())
	if err != nil {
		return false
	}
	defer stream.Close()
	_, err = tar.NewReader(io.LimitReader(stream, 1<<20)).Next()
	return err == nil
}

func looksLikeZip(file *downloaded) bool {
	head := make([]byte, 4)
	_, err := file.ReadAt(head, 0)
	return err == nil && bytes.Equal(head, []byte("PK\x03\x04"))
}
