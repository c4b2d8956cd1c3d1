package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	continuityfs "github.com/containerd/continuity/fs"
)

// A marker is an entry that hides what lower layers put down, and nothing of its own layer, wherever it comes in that.
// So a layer is read twice: once for what it hides, which is removed, and then for its files.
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

// scan is what the first reading of a layer finds.
type scan struct {
	// removals go from the top down, so that none follows a link that another removes.
	removals []removal
	entries  int
}

// scanAhead scans the missing layers while those below are being written. A call of next returns the scan of the next of
// layers. Before it deletes the layers, the caller must end ctx and call wait.
func scanAhead(ctx context.Context, layers []layer, missing func(layer) bool, limits Limits) (next func() (scan, error), wait func()) {
	type result struct {
		scan
		err error
	}
	results := make(chan result, len(layers))
	var scanner sync.WaitGroup
	scanner.Go(func() {
		room := &budget{limits: limits}
		var err error
		for _, l := range layers {
			var scanned scan
			if err == nil && missing(l) && l.position > 0 { // The lowest layer has nothing to hide.
				err = readLayer(ctx, l, room, func(int) {}, func(stream io.Reader) (err error) {
					scanned, err = scanLayer(stream, room)
					return err
				})
			}
			results <- result{scanned, err}
		}
	})
	next = func() (scan, error) {
		r := <-results
		return r.scan, r.err
	}
	return next, scanner.Wait
}

func scanLayer(stream io.Reader, room *budget) (scan, error) {
	var removals []removal
	files, entries := map[string]bool{}, 0
	for headers := tar.NewReader(stream); ; entries++ {
		header, err := headers.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = room.charge(header, 1)
		}
		if err != nil {
			return scan{}, err
		}
		name, marker, err := entryName(header)
		dir, base := filepath.Dir(name), filepath.Base(name)
		switch {
		case err != nil:
			return scan{}, err
		case base == opaqueMarker:
			removals = append(removals, removal{name: dir, keepDirectory: true}, removal{name: name})
		case marker:
			removals = append(removals, removal{name: filepath.Join(dir, strings.TrimPrefix(base, whiteoutPrefix))})
		case header.Typeflag == tar.TypeDir:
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
	return scan{removals, entries}, nil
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
