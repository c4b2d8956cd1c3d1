package filecopy

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Destination says where a stream goes.
type Destination struct {
	// Path is the copy itself, or the directory to put it in if it is one or ends in a slash.
	Path string
	// Name is the copy's name in such a directory. If it is empty, the stream chooses.
	Name string
	// UID and GID own what is made. -1 leaves them to the process.
	UID, GID int
}

// Unpack writes nothing outside the copy, follows no link out of it, and sets no set-user-ID bit. A file is replaced
// only once its new content is whole.
func Unpack(r io.Reader, dest Destination) error {
	archive := tar.NewReader(r)
	top, err := archive.Next()
	if err != nil {
		return fmt.Errorf("read the stream: %w", err)
	}
	if top.Typeflag != tar.TypeDir && top.Typeflag != tar.TypeReg {
		return errors.New("the stream begins with neither a file nor a directory")
	}
	if isStream(dest.Path) {
		return pour(dest.Path, top, archive)
	}
	parent, name, err := dest.place(top)
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := dest.write(parent, name, top, archive); err != nil || top.Typeflag == tar.TypeReg {
		return err
	}

	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the stream: %w", err)
		}
		below, err := filepath.Rel(top.Name, header.Name)
		if err != nil || !filepath.IsLocal(below) {
			return fmt.Errorf("the stream's entry %q lies outside the copy", header.Name)
		}
		if err := dest.write(root, below, header, archive); err != nil {
			return err
		}
	}
}

// isStream is true of what must be written into and never replaced, such as a pipe, /dev/null or /dev/stdout.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && (!info.Mode().IsRegular() || filepath.Dir(path) == "/dev")
}

func pour(path string, header *tar.Header, content io.Reader) error {
	if header.Typeflag != tar.TypeReg {
		return fmt.Errorf("a directory cannot be copied to %s", path)
	}
	stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(stream, content)
	return cmp.Or(err, stream.Close())
}

// place opens the directory that will hold the copy, and returns the copy's name in it.
func (d Destination) place(top *tar.Header) (*os.Root, string, error) {
	dir, name := filepath.Dir(d.Path), filepath.Base(d.Path)
	if info, err := os.Stat(d.Path); err == nil && info.IsDir() || strings.HasSuffix(d.Path, "/") {
		dir, name = d.Path, cmp.Or(d.Name, Name(top.Name))
	}
	if err := d.makeParents(dir); err != nil {
		return nil, "", err
	}
	root, err := os.OpenRoot(dir)
	return root, name, err
}

func (d Destination) makeParents(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := d.makeParents(filepath.Dir(filepath.Clean(dir))); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, d.UID, d.GID)
}

func (d Destination) write(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		if info, err := root.Stat(name); err == nil && info.IsDir() {
			return nil
		}
		if err := root.Mkdir(name, mode|0o700); err != nil {
			return err
		}
		return root.Lchown(name, d.UID, d.GID)
	}

	partial := path.Join(path.Dir(name), ".sluice-cp-"+rand.Text())
	var err error
	switch header.Typeflag {
	case tar.TypeReg:
		if err = writeFile(root, partial, mode, content); err == nil {
			err = root.Chtimes(partial, header.ModTime, header.ModTime)
		}
	case tar.TypeSymlink:
		err = root.Symlink(header.Linkname, partial)
	default:
		return fmt.Errorf("the stream's entry %q is not a file, a directory or a symbolic link", header.Name)
	}
	if err == nil {
		err = root.Lchown(partial, d.UID, d.GID)
	}
	if err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial) // It may never have been made.
		return fmt.Errorf("write %s: %w", filepath.Join(root.Name(), name), cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

func writeFile(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}
