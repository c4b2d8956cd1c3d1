package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot"
)

// Write makes a directory with a layer in it, and returns the tree as a Scan's Earlier. It uses a second directory beside
// that one, for hard links. source may be nil for a tree that has no chunks.
func Write(ctx context.Context, dir string, root *Node, source Source) (*Node, error) {
	w := &writer{source: source, links: dir + ".links", linked: map[uint64]bool{}, namesLeft: map[uint64]int{}}
	for n := range root.All() {
		w.namesLeft[n.Link]++
	}
	defer os.RemoveAll(w.links)
	var err error
	if w.at, err = openCursor(filepath.Dir(dir) + "/."); err != nil {
		return nil, err
	}
	defer w.at.close()
	w.writes, w.ctx = errgroup.WithContext(ctx)
	w.writes.SetLimit(runtime.GOMAXPROCS(0))
	top := *root
	top.Name = filepath.Base(dir)
	err = w.entry(&top)
	if failed := w.writes.Wait(); failed != nil || err != nil {
		return nil, cmp.Or(failed, err)
	}
	// Removing the extra links changes the stamps, so it comes first.
	if err := os.RemoveAll(w.links); err != nil {
		return nil, err
	}
	return stamped(dir, root)
}

type writer struct {
	ctx    context.Context
	at     *cursor
	source Source
	// links is a directory with one more name for each file in linked, since its first may be too deep to name.
	links     string
	linked    map[uint64]bool
	namesLeft map[uint64]int
	whiteouts uint64
	writes    *errgroup.Group
}

// whiteoutsPerInode is below ext4's limit on the names of a file.
const whiteoutsPerInode = 60_000

// linkOf has whiteouts share their inodes, as overlayfs does, so that a layer needs no more of those than it had.
func (w *writer) linkOf(n *Node) uint64 {
	if !n.isWhiteout() {
		return n.Link
	}
	w.whiteouts++
	return math.MaxUint64 - w.whiteouts/whiteoutsPerInode
}

func (w *writer) entry(n *Node) error {
	if err := context.Cause(w.ctx); err != nil {
		return err
	}
	link := w.linkOf(n)
	where, extra := w.at.at(n.Name), filepath.Join(w.links, strconv.FormatUint(link, 10))
	switch w.namesLeft[link]--; {
	case w.linked[link] && w.namesLeft[link] == 0:
		// The file may have as many names as it can.
		return where.fail("link", unix.Renameat(unix.AT_FDCWD, extra, w.at.fd, n.Name))
	case w.linked[link]:
		return where.fail("link", unix.Linkat(unix.AT_FDCWD, extra, w.at.fd, n.Name, 0))
	}
	if err := w.create(n); err != nil {
		return where.fail("make", err)
	}
	if link != 0 {
		w.linked[link] = true
		if err := errors.Join(os.MkdirAll(w.links, 0o700), unix.Linkat(w.at.fd, n.Name, unix.AT_FDCWD, extra, 0)); err != nil {
			return where.fail("link", err)
		}
	}
	if n.isDir() {
		if err := w.at.within(n.Name, func() error { return w.entries(n) }); err != nil {
			return err
		}
	}
	if n.kind() == unix.S_IFREG || n.isWhiteout() {
		return nil
	}
	return where.fail("set the attributes of", setAttributes(w.at.path(n.Name), n, unix.AT_SYMLINK_NOFOLLOW))
}

func (w *writer) entries(dir *Node) error {
	for _, child := range dir.Children {
		if err := w.entry(child); err != nil {
			return err
		}
	}
	return nil
}

// create makes an entry. A regular file is filled in the background.
func (w *writer) create(n *Node) error {
	switch n.kind() {
	case unix.S_IFDIR:
		return unix.Mkdirat(w.at.fd, n.Name, 0o700)
	case unix.S_IFLNK:
		return unix.Symlinkat(n.Target, w.at.fd, n.Name)
	case unix.S_IFIFO, whiteoutMode:
		return unix.Mknodat(w.at.fd, n.Name, n.kind(), 0)
	}
	fd, err := unix.Openat(w.at.fd, n.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	where := w.at.at(n.Name)
	w.writes.Go(func() error {
		file := os.NewFile(uintptr(fd), "")
		err := w.fill(file, n)
		if err == nil {
			err = setAttributes("/proc/self/fd/"+strconv.Itoa(fd), n, 0)
		}
		return where.fail("write", errors.Join(err, file.Close()))
	})
	return nil
}

func (w *writer) fill(file *os.File, n *Node) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var end int64
	for _, chunk := range n.Chunks {
		data, err := w.source.Read(chunk.ID, buf[:0])
		if err == nil && int64(len(data)) != chunk.Size {
			err = fmt.Errorf("%w: a chunk has %d bytes and should have %d", snapshot.ErrDamaged, len(data), chunk.Size)
		}
		if err == nil {
			_, err = file.WriteAt(data, chunk.Offset)
		}
		if err = cmp.Or(err, context.Cause(w.ctx)); err != nil {
			return err
		}
		end = chunk.Offset + chunk.Size
	}
	if end == n.Size {
		return nil
	}
	return file.Truncate(n.Size)
}

// setAttributes comes last. A write or a change of owner drops set-user-ID bits and capabilities, and a directory's default
// ACL would pass to its entries.
func setAttributes(path string, n *Node, follow int) error {
	errs := []error{unix.Fchownat(unix.AT_FDCWD, path, int(n.UID), int(n.GID), follow)}
	if n.kind() != unix.S_IFLNK {
		errs = append(errs, unix.Chmod(path, n.Mode&^unix.S_IFMT))
		xattrs := slices.Clip(n.Xattrs)
		if n.Opaque {
			xattrs = append(xattrs, Xattr{opaqueXattr, "y"})
		}
		if n.Target != "" {
			xattrs = append(xattrs, Xattr{redirectXattr, n.Target})
		}
		// Without this, overlayfs would list the whiteouts as files once no lower layer has the directory.
		if slices.ContainsFunc(n.Children, (*Node).isWhiteout) {
			xattrs = append(xattrs, Xattr{originXattr, ""})
		}
		for _, x := range xattrs {
			errs = append(errs, unix.Setxattr(path, x.Name, []byte(x.Value), 0))
		}
	}
	return errors.Join(append(errs, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{n.Accessed, n.Modified}, follow))...)
}

// stamped returns a copy of the tree that was just written to dir, with the stamps of its files.
func stamped(dir string, root *Node) (*Node, error) {
	at, err := openCursor(dir)
	if err != nil {
		return nil, err
	}
	defer at.close()
	var visit func(n *Node, name string) (*Node, error)
	visit = func(n *Node, name string) (*Node, error) {
		var st unix.Stat_t
		if err := unix.Fstatat(at.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return nil, at.at(name).fail("stat", err)
		}
		found := n.withChildren(make([]*Node, len(n.Children)))
		if found.stamp = (stamp{st.Ino, st.Ctim.Nano()}); len(n.Children) == 0 {
			return found, nil
		}
		return found, at.within(name, func() (err error) {
			for i := 0; i < len(n.Children) && err == nil; i++ {
				found.Children[i], err = visit(n.Children[i], n.Children[i].Name)
			}
			return err
		})
	}
	return visit(root, ".")
}
