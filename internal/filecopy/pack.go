// Package filecopy moves a file or a directory tree as a tar stream, whose first entry is the thing itself. The same
// code runs on the host and inside a sandbox, and neither side trusts the other's stream.
package filecopy

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Name is what source is called in a directory that it is copied into. It is "." for "dir/.", which copies the contents.
func Name(source string) string {
	if name := filepath.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// Pack writes source, which is followed if it is a link. Links below it stay links, and sockets, pipes and devices
// are left out.
func Pack(w io.Writer, source string) error {
	resolved, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = filepath.WalkDir(resolved, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			if file == resolved {
				return fmt.Errorf("%s is not a file or a directory", source)
			}
			return nil
		}
		below, err := filepath.Rel(resolved, file)
		if err != nil {
			return err
		}
		return packEntry(archive, file, path.Join(Name(source), below), entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packEntry(archive *tar.Writer, file, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, content, header.Size); err != nil {
		return fmt.Errorf("copy %s: %w", file, err)
	}
	return nil
}
