package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	continuityfs "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

const (
	defaultACL = "system.posix_acl_default"
	// linkingAttempts bounds the work that an image can cause. The attempt after these copies every file.
	linkingAttempts = 3
)

// errNeedsCopies ends an attempt that linked a file which a later entry changes.
var errNeedsCopies = errors.New("a shared file must be copied")

// fileID names a regular file of an image by the positions of its layer and of its entry.
type fileID struct{ layer, entry int }

type inode struct{ device, number uint64 }

// sharedFile is a file in a root that is a hard link to a stored layer's.
type sharedFile struct {
	id       fileID
	metadata metadata
}

// metadata is what a header sets on a file.
type metadata struct {
	mode               int64
	uid, gid           int
	modified, accessed time.Time
	xattrs             string
}

func metadataOf(header *tar.Header) metadata {
	m := metadata{mode: header.Mode & 0o7777, uid: header.Uid, gid: header.Gid, modified: header.ModTime, accessed: header.AccessTime}
	var xattrs []byte
	for _, name := range xattrNames(header) {
		xattrs = fmt.Appendf(xattrs, "%q%q", name, header.PAXRecords[xattrPrefix+name])
	}
	m.xattrs = string(xattrs)
	return m
}

// assemble builds in root the tree that unpacking the layers in turn would give, out of hard links to their files. A file
// that the image changes after its own entry has to be a copy. By then it may have several names, so the assembly starts
// again with that file copied from the outset.
func assemble(ctx context.Context, root string, layers []*storedLayer, limits Limits, disk diskspace.Disk) error {
	copies := map[fileID]bool{}
	for attempt := 0; ; attempt++ {
		a := &assembly{
			root: root, room: &budget{limits: limits, disk: disk, root: root},
			copies: copies, copyAll: attempt == linkingAttempts, shared: map[inode]sharedFile{},
		}
		switch err := a.run(ctx, layers); {
		case errors.Is(err, errNeedsCopies):
		case errors.Is(err, syscall.ENOSPC):
			// The room that a failed pull needs is measured from what it left, where links would count as whole files.
			needed := diskspace.Amount{Bytes: a.copiedBytes, Inodes: 1 + a.room.entries} // The root itself is no entry.
			return cmp.Or(os.RemoveAll(root), disk.Check(needed), err)
		default:
			return err
		}
	}
}

// assembly is one attempt at a root.
type assembly struct {
	root string
	room *budget
	// copies holds the files that must not be links. It outlives the attempt.
	copies  map[fileID]bool
	copyAll bool

	shared      map[inode]sharedFile
	copiedBytes int64
	// hasACLs is set once a directory may have a default ACL.
	hasACLs bool
}

func (a *assembly) run(ctx context.Context, layers []*storedLayer) error {
	if err := os.RemoveAll(a.root); err != nil {
		return err
	}
	if err := os.Mkdir(a.root, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(a.root, 0o755); err != nil { // Whatever the umask is.
		return err
	}
	known := len(a.copies)
	for i, l := range layers {
		// Links to a layer that comes twice could join two names that the image keeps apart.
		repeated := slices.Contains(layers[:i], l)
		if err := a.applyLayer(ctx, l, i, repeated); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), blameLayer(ctx, err))
		}
	}
	if len(a.copies) > known {
		return errNeedsCopies
	}
	return nil
}

func (a *assembly) applyLayer(ctx context.Context, l *storedLayer, position int, repeated bool) error {
	if err := a.room.chargeStream(l.StreamBytes); err != nil {
		return err
	}
	if position > 0 { // The lowest layer has nothing to hide.
		if err := applyRemovals(ctx, a.root, l.entries()); err != nil {
			return err
		}
	}
	var marked, directories []string
	err := replay(ctx, a.root, l.entries(), replayHooks{
		accept: func(e entry) (bool, error) {
			name, marker, err := entryName(e.Header)
			if err == nil {
				err = a.room.admit(e.Header)
			}
			if marker {
				marked = append(marked, filepath.Dir(name))
			}
			if marker || err != nil {
				return false, err
			}
			return true, applyRootEntry(a.root, e.Header)
		},
		create: func(e entry, path string) (bool, error) {
			switch e.Typeflag {
			case tar.TypeReg:
				return true, a.placeFile(ctx, e, fileID{position, e.number}, l.filePath(e), path, repeated)
			case tar.TypeLink:
				return a.linkShared(e, path)
			case tar.TypeDir:
				directories = append(directories, e.Name)
				a.hasACLs = a.hasACLs || slices.Contains(xattrNames(e.Header), defaultACL)
			}
			return false, nil
		},
		end: func() error { return a.checkDirectories(directories) },
	})
	for _, dir := range marked {
		if err == nil {
			err = makeMarkedDirectory(a.root, dir)
		}
	}
	return err
}

// placeFile puts a layer's file at path: as a link if it can, and otherwise as a copy.
func (a *assembly) placeFile(ctx context.Context, e entry, id fileID, source, path string, mustCopy bool) error {
	if !mustCopy && !a.copyAll && !a.copies[id] && !a.inherits(e, filepath.Dir(path)) {
		err := os.Link(source, path)
		if errors.Is(err, fs.ErrExist) {
			if err = os.RemoveAll(path); err == nil {
				err = os.Link(source, path)
			}
		}
		if err == nil {
			// On overlayfs a link can give the file another number, so this comes second.
			linked, err := inodeAt(path)
			a.shared[linked] = sharedFile{id, metadataOf(e.Header)}
			return err
		}
		if !errors.Is(err, syscall.EMLINK) {
			return err
		}
	}
	a.copiedBytes += e.Size
	return copyFile(ctx, a.room.disk, e, source, path)
}

// inherits reports whether a file that is created in dir would take its group or an ACL from there.
func (a *assembly) inherits(e entry, dir string) bool {
	if uint32(e.Gid) == math.MaxUint32 { // chown leaves the group as it is.
		return true
	}
	if !a.hasACLs {
		return false
	}
	_, err := unix.Lgetxattr(dir, defaultACL, nil)
	return err == nil
}

// linkShared makes a hard-link entry whose target is shared, since archive.Apply would write the header to that file.
func (a *assembly) linkShared(e entry, path string) (created bool, _ error) {
	// This follows archive.Apply step by step, so that both find the same target.
	if err := os.RemoveAll(path); err != nil {
		return false, err
	}
	dir, base := filepath.Split(e.Linkname)
	dir, err := continuityfs.RootPath(a.root, dir)
	if err != nil {
		return false, err
	}
	target := filepath.Join(dir, base)
	found, err := inodeAt(target)
	file, shared := a.shared[found]
	if err != nil || !shared {
		return false, ignoreAbsent(err)
	}
	if file.metadata != metadataOf(e.Header) {
		a.copies[file.id] = true
	}
	err = os.Link(target, path)
	if errors.Is(err, syscall.EMLINK) { // Other roots may hold most of the links.
		a.copies[file.id] = true
		return false, errNeedsCopies
	}
	return true, err
}

// checkDirectories stops archive.Apply from setting a directory's times on a shared file, which a later entry of the
// layer may have put at that name or behind a symbolic link there.
func (a *assembly) checkDirectories(names []string) (conflict error) {
	for _, name := range names {
		path, err := continuityfs.RootPath(a.root, name)
		if err != nil {
			return err
		}
		found, err := inodeAt(path)
		if err != nil {
			return err
		}
		if file, shared := a.shared[found]; shared {
			a.copies[file.id], conflict = true, errNeedsCopies
		}
	}
	return conflict
}

func inodeAt(path string) (inode, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return inode{}, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	return inode{stat.Dev, stat.Ino}, nil
}

// applyRootEntry gives the root directory the owner and mode of its own entry, which archive.Apply passes over.
func applyRootEntry(root string, header *tar.Header) error {
	if header.Typeflag != tar.TypeDir || header.Name != "." && header.Name != "/" {
		return nil
	}
	if err := os.Chown(root, header.Uid, header.Gid); err != nil {
		return err
	}
	return os.Chmod(root, header.FileInfo().Mode())
}
