package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The contents of a stored layer's directory.
const (
	// layerFiles is what the layer changes in those below it, as a lower layer of overlayfs.
	layerFiles = "files"
	// layerSummary holds a summary.
	layerSummary = "summary"
)

// storedLayer is an unpacked layer. Sandboxes mount its files, so nothing may ever change one.
type storedLayer struct {
	dir string
	summary
	links []linkGroup
}

type summary struct {
	// Used is what the layer and those below it count towards an image's limits.
	Used usage `json:"used"`
	// Checksum is what inspect returned after the unpack.
	Checksum string `json:"checksum"`
}

// stack is the layers of an image, from the lowest up to some height.
type stack struct {
	// dirs are those of the layers, highest first.
	dirs []string
	used usage
	// links are the groups that no higher layer covers.
	links []linkGroup
}

func (s *stack) push(l *storedLayer) {
	files := filepath.Join(l.dir, layerFiles)
	s.links = slices.DeleteFunc(s.links, func(group linkGroup) bool { return covers(files, group[0]) })
	s.dirs, s.used, s.links = slices.Insert(s.dirs, 0, l.dir), l.Used, append(s.links, l.links...)
}

// filesOf returns the layerFiles of each of these layers' directories.
func filesOf(dirs []string) (files []string) {
	for _, dir := range dirs {
		files = append(files, filepath.Join(dir, layerFiles))
	}
	return files
}

// unpackLayer stores the next layer of the stack in dir, which it creates.
func (s *stack) unpackLayer(ctx context.Context, dir string, room *budget, scanned scan, stream io.Reader) (_ *storedLayer, err error) {
	room.usage = s.used
	files := filepath.Join(dir, layerFiles)
	if len(s.dirs) > 0 {
		if err = s.applyOver(ctx, dir, room, scanned, stream); err == nil {
			err = replaceOpaque(ctx, room.disk, files, filesOf(s.dirs), false)
		}
	} else if err = makeRoot(files); err == nil {
		err = (&layerWriter{root: files, room: room}).apply(ctx, scanned, stream)
	}
	if err != nil {
		return nil, err
	}
	l := &storedLayer{dir: dir, summary: summary{Used: room.usage}}
	if l.Checksum, l.links, err = inspect(ctx, files); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(l.summary)
	if err != nil {
		return nil, err
	}
	return l, os.WriteFile(filepath.Join(dir, layerSummary), encoded, 0o600)
}

// applyOver applies a layer to a view of the stack, so that it means what it would in a plain directory, and overlayfs
// records the changes in dir.
func (s *stack) applyOver(ctx context.Context, dir string, room *budget, scanned scan, stream io.Reader) error {
	v, err := mountView(dir, s.dirs)
	if err != nil {
		return err
	}
	defer v.close()
	// Even an empty layer has a root, since the highest gives the image's root its owner and mode.
	if err := touch(v.root); err != nil {
		return err
	}
	links := newLinkKeeper(v.root, filepath.Join(dir, layerFiles), room, s.links)
	if err := (&layerWriter{root: v.root, room: room, beforeChange: links.copyUp}).apply(ctx, scanned, stream); err != nil {
		return err
	}
	return links.copyUpRest(s.links)
}

// openLayer returns the layer in dir, or nil unless it is there and as it was unpacked. A restored backup may lack files,
// links, owners or attributes, and a new image must not inherit that.
func openLayer(ctx context.Context, dir string) *storedLayer {
	recorded, err := readRecord[summary](filepath.Join(dir, layerSummary))
	if err != nil {
		return nil
	}
	checksum, links, err := inspect(ctx, filepath.Join(dir, layerFiles))
	if err != nil || checksum != recorded.Checksum {
		return nil
	}
	return &storedLayer{dir: dir, summary: recorded, links: links}
}

// inspect returns a checksum of the names and metadata in a layer, and its hard links. Reading the content would take as
// long as unpacking it.
func inspect(ctx context.Context, files string) (checksum string, _ []linkGroup, _ error) {
	sum, groups := sha256.New(), map[uint64]linkGroup{}
	buffer := make([]byte, 64<<10) // The most that Linux allows for an attribute, or for a list of them.
	err := filepath.Walk(files, func(path string, info fs.FileInfo, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		name, stat := path[len(files):], info.Sys().(*syscall.Stat_t)
		if isWhiteout(info) {
			fmt.Fprintf(sum, "%q\n", name)
			return nil
		}
		fmt.Fprintf(sum, "%q %d %d %d\n", name, stat.Mode, stat.Uid, stat.Gid)
		if info.Mode().IsRegular() {
			fmt.Fprintln(sum, stat.Size, stat.Nlink, stat.Mtim.Sec, stat.Mtim.Nsec)
		}
		if !info.IsDir() && stat.Nlink > 1 {
			groups[stat.Ino] = append(groups[stat.Ino], name)
		}
		writeXattrs(sum, path, buffer)
		return nil
	})
	return hex.EncodeToString(sum.Sum(nil)), slices.Collect(maps.Values(groups)), err
}

// writeXattrs leaves out the attributes of overlayfs and the host's labels, which no sandbox sees. What cannot be read
// counts as absent.
func writeXattrs(w io.Writer, path string, buffer []byte) {
	n, err := unix.Llistxattr(path, buffer)
	if err != nil {
		return
	}
	for _, name := range slices.Sorted(strings.SplitSeq(string(buffer[:n]), "\x00")) {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") && name != "security.capability" {
			continue
		}
		if n, err := unix.Lgetxattr(path, name, buffer); err == nil {
			fmt.Fprintf(w, "%q %q\n", name, buffer[:n])
		}
	}
}
