// Package filecopy moves a file or a directory tree as a tar stream, whose first entry is the thing itself. The same
// code works on this machine's files and on an actor's, and neither side trusts the other's stream.
package filecopy

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"strings"
)

// MaxDepth bounds how deeply directories are nested in a copy.
const MaxDepth = 512

// Source is files that can be copied.
type Source interface {
	// Stat follows a link, and ReadDir follows none among the entries.
	Stat(name string) (fs.FileInfo, error)
	ReadDir(name string) iter.Seq2[fs.FileInfo, error]
	Readlink(name string) (string, error)
	Open(name string) (io.ReadCloser, error)
}

// Name is what source is called in a directory that it is copied into. It is "." for "dir/.", which copies the contents.
func Name(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// Pack writes source, which is followed if it is a link. Links below it stay links, and sockets, pipes and devices
// are left out.
func Pack(w io.Writer, from Source, source string) error {
	info, err := from.Stat(source)
	if err != nil {
		return err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file or a directory", source)
	}
	p := packer{Source: from, to: w, buffer: make([]byte, ChunkBytes)}
	if err := p.pack(source, Name(source), info, 0); err != nil {
		return err
	}
	return tar.NewWriter(w).Close()
}

// ChunkBytes is the size of the pieces in which large files move best.
const ChunkBytes = 512 << 10

type packer struct {
	Source
	to     io.Writer
	buffer []byte
}

// writeHeader leaves the content to its caller, since a tar.Writer would keep that from going straight to an io.ReaderFrom.
func (p packer) writeHeader(header *tar.Header) error { return tar.NewWriter(p.to).WriteHeader(header) }

const blockBytes = 512

func (p packer) pack(file, name string, info fs.FileInfo, depth int) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		if err := p.writeHeader(header); err != nil {
			return err
		}
		return p.packEntries(file, name, depth+1)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = p.Readlink(file); err != nil {
			return err
		}
		return p.writeHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return p.packFile(file, header)
	}
	return nil
}

func (p packer) packEntries(dir, name string, depth int) error {
	if depth > MaxDepth {
		return fmt.Errorf("directories are nested more than %d deep", MaxDepth)
	}
	for entry, err := range p.ReadDir(dir) {
		// Joining would resolve a ".." in dir without regard to links.
		if err == nil && !IsPartial(entry.Name()) {
			err = p.pack(strings.TrimSuffix(dir, "/")+"/"+entry.Name(), path.Join(name, entry.Name()), entry, depth)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p packer) packFile(file string, header *tar.Header) error {
	content, err := p.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := p.writeHeader(header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.to, io.LimitReader(content, header.Size), p.buffer)
	switch {
	case err != nil:
		return err
	case n < header.Size:
		return fmt.Errorf("%s became shorter while it was being copied", file)
	}
	_, err = p.to.Write(make([]byte, -n&(blockBytes-1)))
	return err
}
