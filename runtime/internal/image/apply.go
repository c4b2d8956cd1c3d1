package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/pkg/archive"
	continuityfs "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"
)

// layerWriter applies one layer to a tree that shows the layers below.
type layerWriter struct {
	root string
	room *budget
	// beforeChange, if set, gets the path of a file that may be a lower layer's, and is about to be linked to or changed.
	beforeChange func(path string) error

	entries             int
	marked, directories []string
	// omitted holds the names of the entries that overlayfs would take for whiteouts.
	omitted map[string]bool
}

// makeRoot makes the tree that the lowest layer is applied to.
func makeRoot(root string) error {
	return errors.Join(os.MkdirAll(root, 0o700), os.Chmod(root, 0o755))
}

// apply reads the stream to its end, so that the layer is verified and all of it is charged.
func (w *layerWriter) apply(ctx context.Context, scanned scan, stream io.Reader) error {
	for _, r := range scanned.removals {
		if err := cmp.Or(ctx.Err(), r.apply(w.root)); err != nil {
			return err
		}
	}
	w.omitted = map[string]bool{}
	// archive.Apply has no hook between its last entry and the times of the directories, but it reads in between.
	watched := readerFunc(func(p []byte) (int, error) {
		if w.beforeChange != nil && w.entries == scanned.entries {
			if err := w.announceDirectories(); err != nil {
				return 0, err
			}
		}
		return stream.Read(p)
	})
	_, err := archive.Apply(ctx, w.root, w.room.disk.Reader(watched), archive.WithFilter(w.accept), archive.WithConvertWhiteout(w.prepare))
	if err != nil {
		return err
	}
	for _, dir := range w.marked {
		if err := makeMarkedDirectory(w.root, dir); err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, stream)
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// accept charges an entry, and says whether archive.Apply is to write it.
func (w *layerWriter) accept(header *tar.Header) (bool, error) {
	w.entries++
	name, marker, err := entryName(header)
	if err == nil {
		err = w.room.admit(w.root, header)
	}
	if marker {
		w.marked = append(w.marked, filepath.Dir(name))
	}
	if marker || err != nil {
		return false, err
	}
	if header.Typeflag != tar.TypeDir {
		return true, nil
	}
	w.directories = append(w.directories, header.Name)
	if header.Name != "." && header.Name != "/" {
		return true, nil
	}
	// archive.Apply passes over the root's own entry.
	return true, errors.Join(os.Chown(w.root, header.Uid, header.Gid), os.Chmod(w.root, header.FileInfo().Mode()))
}

// prepare gets an entry's path, whose directory exists and holds no link, and says whether to create the entry.
func (w *layerWriter) prepare(header *tar.Header, path string) (create bool, _ error) {
	delete(w.omitted, path)
	// mknod takes only the low 32 bits of a device's number.
	omit := header.Typeflag == tar.TypeChar && uint32(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))) == 0
	if !omit && header.Typeflag != tar.TypeLink {
		return true, nil
	}
	// This follows archive.Apply step by step, so that both find the same target.
	if err := os.RemoveAll(path); err != nil {
		return false, err
	}
	dir, base := filepath.Split(header.Linkname)
	dir, err := continuityfs.RootPath(w.root, dir)
	switch target := filepath.Join(dir, base); {
	case omit || w.omitted[target]:
		w.omitted[path] = true
		return false, nil
	case err != nil || w.beforeChange == nil:
		return true, err
	default:
		return true, w.beforeChange(target)
	}
}

// announceDirectories finds what archive.Apply will set times on. That is a file if a later entry of the layer has put a
// symbolic link in a directory's place.
func (w *layerWriter) announceDirectories() error {
	for _, name := range w.directories {
		path, err := continuityfs.RootPath(w.root, name)
		if err == nil {
			err = w.beforeChange(path)
		}
		if err != nil {
			return err
		}
	}
	w.directories = nil
	return nil
}
