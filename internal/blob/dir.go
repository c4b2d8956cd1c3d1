package blob

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path"
	"syscall"
)

// temporaryPrefix begins the name of a file that Put is writing. A crash can leave one behind, and it is never listed.
const temporaryPrefix = ".put-"

// Dir is a Store that keeps each blob as a file, at its key's path. Only the owner may read what it creates.
//
// Nothing here removes the temporary file of a Put that a crash cut short. So write only to a directory that is emptied
// at each start, as a snapshot store's staging area is.
type Dir struct {
	// Root keeps every access inside the directory, and stays valid if that is renamed. The caller closes it.
	Root *os.Root
	// NoSync gives up durability, for copies that are verified before each use and can be fetched again.
	NoSync bool
}

// Put implements Store.
func (d Dir) Put(ctx context.Context, key string, content io.Reader, size int64) error {
	if err := cmp.Or(validateKey(key), ctx.Err()); err != nil {
		return err
	}
	if err := d.Root.MkdirAll(path.Dir(key), 0o700); err != nil {
		return err
	}
	temporary := path.Join(path.Dir(key), temporaryPrefix+rand.Text())
	file, err := d.Root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(d.fill(file, content, size), file.Close()); err == nil {
		err = d.Root.Rename(temporary, key)
	}
	if err != nil {
		return errors.Join(err, d.Root.Remove(temporary))
	}
	return d.syncParents(key)
}

func (d Dir) fill(file *os.File, content io.Reader, size int64) (err error) {
	if size == UnknownSize {
		_, err = io.Copy(file, content)
	} else if _, err = io.CopyN(file, content, size); errors.Is(err, io.EOF) {
		err = errShort(size)
	}
	if err != nil || d.NoSync {
		return err
	}
	return file.Sync()
}

// syncParents syncs every directory above a key, because a concurrent Put may have made one and not synced it yet.
func (d Dir) syncParents(key string) error {
	for key != "." && !d.NoSync {
		key = path.Dir(key)
		dir, err := d.Root.Open(key)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Open implements Store. The reader is also an io.Seeker and an io.ReaderAt, which an upload to S3 makes use of.
func (d Dir) Open(ctx context.Context, key string, r Range) (io.ReadCloser, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	if _, err := d.Stat(ctx, key); err != nil {
		return nil, err
	}
	file, err := d.Root.Open(key)
	switch {
	case err != nil:
		return nil, d.wrap(key, err)
	case r == Range{}:
		return file, nil
	}
	return struct {
		*io.SectionReader
		io.Closer
	}{io.NewSectionReader(file, r.Offset, cmp.Or(r.Length, math.MaxInt64-r.Offset)), file}, nil
}

// Stat implements Store. Only a regular file is a blob.
func (d Dir) Stat(ctx context.Context, key string) (Info, error) {
	if err := cmp.Or(validateKey(key), ctx.Err()); err != nil {
		return Info{}, err
	}
	info, err := d.Root.Lstat(key)
	if err == nil && !info.Mode().IsRegular() {
		err = fs.ErrNotExist
	}
	if err != nil {
		return Info{}, d.wrap(key, err)
	}
	return Info{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil
}

// List implements Store.
func (d Dir) List(ctx context.Context, dir string, limit int) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if err := cmp.Or(validateKey(dir), ctx.Err()); err != nil {
			yield(Info{}, err)
			return
		}
		count := 0
		err := fs.WalkDir(d.Root.FS(), dir, func(key string, entry fs.DirEntry, err error) error {
			if err != nil || key == dir || entry.IsDir() || validateKey(key) != nil {
				return ignoreNotFound(d.wrap(key, err))
			}
			info, err := d.Stat(ctx, key)
			if err != nil {
				// It may have been deleted since its directory was read.
				return ignoreNotFound(err)
			}
			if count++; !yield(info, nil) || count == limit {
				return fs.SkipAll
			}
			return nil
		})
		if err != nil {
			yield(Info{}, err)
		}
	}
}

// Delete implements Store. It leaves empty directories, which a concurrent Put may be about to use.
func (d Dir) Delete(ctx context.Context, key string) error {
	_, err := d.Stat(ctx, key)
	if err == nil {
		err = d.wrap(key, d.Root.Remove(key))
	}
	if err != nil {
		return ignoreNotFound(err)
	}
	return d.syncParents(key)
}

// wrap turns the error for a missing file into ErrNotFound.
func (d Dir) wrap(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s: %w", path.Join(d.Root.Name(), key), ErrNotFound)
	}
	return err
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
