package filecopy

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"time"
)

// Local is this machine's files, as a Source and a Target.
type Local struct{}

// Stat implements Source and Target.
func (Local) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

// Readlink implements Source.
func (Local) Readlink(name string) (string, error) { return os.Readlink(name) }

// Open implements Source.
func (Local) Open(name string) (io.ReadCloser, error) { return os.Open(name) }

// ReadDir implements Source, in the order of the names.
func (Local) ReadDir(name string) iter.Seq2[fs.FileInfo, error] {
	return func(yield func(fs.FileInfo, error) bool) {
		entries, err := os.ReadDir(name)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, entry := range entries {
			if !yield(entry.Info()) {
				return
			}
		}
	}
}

// Mkdir implements Target.
func (Local) Mkdir(name string, mode fs.FileMode) error { return os.Mkdir(name, mode) }

// Append implements Target.
func (Local) Append(name string, content io.Reader) error {
	stream, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(stream, content)
	return cmp.Or(err, stream.Close())
}

// OpenDir implements Target.
func (Local) OpenDir(name string) (Dir, error) {
	root, err := os.OpenRoot(name)
	return localDir{root, make([]byte, ChunkBytes)}, err
}

type localDir struct {
	*os.Root
	buffer []byte
}

func (d localDir) OpenDir(name string) (Dir, error) {
	root, err := d.OpenRoot(name)
	return localDir{root, d.buffer}, err
}

// cause drops the path, which is relative or temporary.
func cause(err error) error { return cmp.Or(errors.Unwrap(err), err) }

func (d localDir) EnsureDir(name string, mode fs.FileMode) error {
	if info, err := d.Stat(name); err == nil && info.IsDir() {
		return nil
	}
	return cause(d.Mkdir(name, mode))
}

func (d localDir) replace(name string, create func(partial string) error) error {
	partial := path.Join(path.Dir(name), PartialName())
	defer d.Remove(partial) //nolint:errcheck // It is gone after the rename, unless both names were of one file.
	err := create(partial)
	if err == nil {
		err = d.Rename(partial, name)
	}
	return cause(err)
}

func (d localDir) ReplaceFile(name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	return d.replace(name, func(partial string) error {
		file, err := d.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		// The file's own ReadFrom would use a small buffer.
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, d.buffer)
		return cmp.Or(err, file.Close(), d.Chtimes(partial, modified, modified))
	})
}

func (d localDir) ReplaceBySymlink(name, target string) error {
	return d.replace(name, func(partial string) error { return d.Symlink(target, partial) })
}

func (d localDir) ReplaceByLink(name, existing string) error {
	return d.replace(name, func(partial string) error { return d.Link(existing, partial) })
}
