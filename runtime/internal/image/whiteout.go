package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	continuityfs "github.com/containerd/continuity/fs"
)

// A marker is an entry that hides what lower layers put down, and nothing of its own layer, wherever it comes in that.
// So a layer's headers are read twice: once for what it hides, which is removed, and then for its files.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// removal is one thing that a layer takes away from the layers below.
type removal struct {
	// name is absolute and clean. If its last element is opaqueMarker, it stands for all that is in its directory.
	name string
	// keepDirectory is set where the layer has an entry, which merges with a lower directory and replaces anything else.
	keepDirectory bool
}

// entryName returns an entry's absolute name, and whether it is a marker.
func entryName(header *tar.Header) (name string, marker bool, err error) {
	name = filepath.Join("/", header.Name)
	hidden, marker := strings.CutPrefix(filepath.Base(name), whiteoutPrefix)
	if marker && (hidden == "" || hidden == "." || hidden == "..") {
		return "", false, fmt.Errorf("whiteout %q names no file", header.Name)
	}
	return name, marker, nil
}

// applyRemovals takes away from root what a layer's entries hide.
func applyRemovals(ctx context.Context, root string, entries iter.Seq2[entry, error]) error {
	removals, err := findRemovals(entries)
	if err != nil {
		return err
	}
	for _, r := range removals {
		if err := cmp.Or(ctx.Err(), r.apply(root)); err != nil {
			return err
		}
	}
	return nil
}

// findRemovals returns a layer's removals from the top down, so that none follows a link that another removes.
func findRemovals(entries iter.Seq2[entry, error]) ([]removal, error) {
	var removals []removal
	files := map[string]bool{}
	for e, err := range entries {
		if err != nil {
			return nil, err
		}
		name, marker, err := entryName(e.Header)
		dir, base := filepath.Dir(name), filepath.Base(name)
		switch {
		case err != nil:
			return nil, err
		case base == opaqueMarker:
			removals = append(removals, removal{name: dir, keepDirectory: true}, removal{name: name})
		case marker:
			removals = append(removals, removal{name: filepath.Join(dir, strings.TrimPrefix(base, whiteoutPrefix))})
		case e.Typeflag == tar.TypeDir:
			removals = append(removals, removal{name: name, keepDirectory: true})
		default:
			files[name] = true
		}
	}
	// A file replaces its lower namesake when it is written, which is soon enough unless a removal would follow that link.
	for _, r := range removals {
		for dir := filepath.Dir(r.name); dir != "/"; dir = filepath.Dir(dir) {
			if files[dir] {
				delete(files, dir)
				removals = append(removals, removal{name: dir, keepDirectory: true})
			}
		}
	}
	slices.SortFunc(removals, func(a, b removal) int {
		return cmp.Or(cmp.Compare(strings.Count(a.name, "/"), strings.Count(b.name, "/")), strings.Compare(a.name, b.name))
	})
	return removals, nil
}

// apply follows links in the name's directories, as the layer's files do, but never out of root.
func (r removal) apply(root string) error {
	dir, err := continuityfs.RootPath(root, filepath.Dir(r.name))
	if err != nil {
		return ignoreAbsent(err)
	}
	if filepath.Base(r.name) == opaqueMarker {
		entries, err := os.ReadDir(dir)
		err = ignoreAbsent(err)
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
		return err
	}
	path := filepath.Join(dir, filepath.Base(r.name))
	if info, err := os.Lstat(path); err != nil || r.keepDirectory && info.IsDir() {
		return ignoreAbsent(err)
	}
	return os.RemoveAll(path)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

// makeMarkedDirectory makes a directory that a marker lies in, as Docker does, unless a file or a link has its place.
func makeMarkedDirectory(root, name string) error {
	path := root
	for element := range strings.SplitSeq(name[1:], "/") {
		path = filepath.Join(path, element)
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			err = errors.Join(os.Mkdir(path, 0o755), os.Chmod(path, 0o755)) // Whatever the umask is.
		} else if err == nil && !info.IsDir() {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}
