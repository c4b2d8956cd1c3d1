package guest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Info is an fs.FileInfo.
type Info struct {
	name string
	stat unix.Statx_t
}

var statxBytes = binary.Size(unix.Statx_t{})

func statx(dir argument, name string, flags int) call {
	return sys(unix.SYS_STATX, dir, text(name), number(flags), number(unix.STATX_BASIC_STATS), output(statxBytes))
}

func infoOf(name string, r reply) *Info {
	info := &Info{name: name}
	_, _ = binary.Decode(r.output, binary.NativeEndian, &info.stat) // The reply has the size that was asked for.
	return info
}

// Name implements fs.FileInfo, as the next five do.
func (i *Info) Name() string { return i.name }

// Size is in bytes.
func (i *Info) Size() int64 { return max(int64(i.stat.Size), 0) }

// IsDir is false for a link to a directory.
func (i *Info) IsDir() bool { return i.Mode().IsDir() }

// ModTime is when the content last changed.
func (i *Info) ModTime() time.Time { return time.Unix(i.stat.Mtime.Sec, int64(i.stat.Mtime.Nsec)) }

// Sys returns nil.
func (i *Info) Sys() any { return nil }

// Mode has the permissions, and tells a file, a directory and a link from the rest.
func (i *Info) Mode() fs.FileMode {
	mode := fs.FileMode(i.stat.Mode).Perm()
	switch i.stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode
	case unix.S_IFDIR:
		return mode | fs.ModeDir
	case unix.S_IFLNK:
		return mode | fs.ModeSymlink
	}
	return mode | fs.ModeIrregular
}

// Permissions are the twelve bits that chmod takes.
func (i *Info) Permissions() uint32 { return uint32(i.stat.Mode &^ unix.S_IFMT) }

// Owner is the file's user and group.
func (i *Info) Owner() User { return User{UID: i.stat.Uid, GID: i.stat.Gid} }

var cwd = number(unix.AT_FDCWD)

func pathError(operation, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: operation, Path: name, Err: err}
}

// onPath makes one call, which has name as an argument.
func (f *Files) onPath(operation, name string, c call) (r reply, err error) {
	if err = checkPath(name); err == nil {
		r, err = f.do(c)
	}
	return r, pathError(operation, name, err)
}

func (f *Files) stat(name string, flags int) (*Info, error) {
	r, err := f.onPath("stat", name, statx(cwd, name, flags))
	if err != nil {
		return nil, err
	}
	return infoOf(path.Base(name), r), nil
}

// Stat follows a link.
func (f *Files) Stat(name string) (fs.FileInfo, error) {
	info, err := f.stat(name, 0)
	if err != nil {
		return nil, err
	}
	return info, nil
}

// Lstat describes a link itself.
func (f *Files) Lstat(name string) (*Info, error) { return f.stat(name, unix.AT_SYMLINK_NOFOLLOW) }

// Readlink returns a link's target.
func (f *Files) Readlink(name string) (string, error) {
	r, err := f.onPath("read the link", name, sys(unix.SYS_READLINKAT, cwd, text(name), output(maxPath), number(maxPath)).with(resultIsSize))
	return string(r.output), err
}

func openat(dir argument, name string, flags int, mode fs.FileMode) call {
	// Opening a FIFO must not wait for its other end.
	return sys(unix.SYS_OPENAT, dir, text(name), number(flags|unix.O_NONBLOCK|unix.O_NOCTTY), number(int(mode.Perm())))
}

// close does not wait. The reply is dropped with the next call's.
func (f *Files) close(fd int) { f.send(sys(unix.SYS_CLOSE, number(fd))) }

// ReadDir yields a directory's entries as *Info, in no order. It follows no link among them.
func (f *Files) ReadDir(name string) iter.Seq2[fs.FileInfo, error] {
	return func(yield func(fs.FileInfo, error) bool) {
		opened, err := f.onPath("open", name, openat(cwd, name, unix.O_DIRECTORY, 0))
		if err != nil {
			yield(nil, err)
			return
		}
		defer f.close(opened.value)
		for info, err := range f.entries(opened.value) {
			if err != nil {
				yield(nil, pathError("list", name, err))
				return
			}
			if !yield(info, nil) {
				return
			}
		}
	}
}

// listingBytes holds up to 340 entries.
const listingBytes = 8 << 10

func (f *Files) entries(dir int) iter.Seq2[*Info, error] {
	return func(yield func(*Info, error) bool) {
		for {
			listing, err := f.do(sys(unix.SYS_GETDENTS64, number(dir), output(listingBytes), number(listingBytes)).with(resultIsSize))
			var infos []*Info
			if err == nil {
				infos, err = f.describe(dir, listing.output)
			}
			if err != nil {
				yield(nil, err)
			}
			if err != nil || listing.value == 0 {
				return
			}
			for _, info := range infos {
				if !yield(info, nil) {
					return
				}
			}
		}
	}
}

// describe leaves out the entries of a listing that have gone since.
func (f *Files) describe(dir int, listing []byte) (infos []*Info, err error) {
	names, err := parseListing(listing)
	if err != nil {
		return nil, err
	}
	calls := make([]call, len(names))
	for i, name := range names {
		calls[i] = statx(number(dir), name, unix.AT_SYMLINK_NOFOLLOW)
	}
	replies, err := f.each(calls...)
	for i, r := range replies {
		if r.err == nil {
			infos = append(infos, infoOf(names[i], r))
		} else if !errors.Is(r.err, unix.ENOENT) {
			return nil, r.err
		}
	}
	return infos, err
}

func parseListing(listing []byte) (names []string, err error) {
	const sizeAt, nameAt = 16, 19
	for len(listing) > 0 {
		if len(listing) <= nameAt {
			return nil, ErrProtocol
		}
		size := int(binary.NativeEndian.Uint16(listing[sizeAt:]))
		if size <= nameAt || size > len(listing) {
			return nil, ErrProtocol
		}
		name := untilNUL(listing[nameAt:size])
		if listing = listing[size:]; name == "." || name == ".." {
			continue
		}
		if !isName(name) {
			return nil, ErrProtocol
		}
		names = append(names, name)
	}
	return names, nil
}

func untilNUL(text []byte) string {
	before, _, _ := bytes.Cut(text, []byte{0})
	return string(before)
}

// isName is true of one element of a path that leads down.
func isName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= unix.NAME_MAX && !strings.Contains(name, "/")
}

const (
	// firstReadBytes come with the open, and are all of most files.
	firstReadBytes = 64 << 10
	// transferBytes is the size of each later read and write that has no window. transfersAhead are under way at once.
	transferBytes  = 512 << 10
	transfersAhead = 2
)

var errNotRegular = errors.New("it is not a regular file")

type fileReader struct {
	files          *Files
	name           string
	fd             int
	buffer, unread []byte
	atEnd          bool
	// shared is nil unless the file comes through a window. asked and received count its transfers.
	shared          *window
	asked, received int
}

func read(fd argument, size int) call {
	return sys(unix.SYS_READ, fd, output(size), number(size)).with(resultIsSize)
}

// Open reads a regular file. The session takes no other call until the reader is closed.
func (f *Files) Open(name string) (io.ReadCloser, error) {
	if err := checkPath(name); err != nil {
		return nil, pathError("open", name, err)
	}
	// A read at an offset takes nothing from a pipe or a terminal.
	first := sys(unix.SYS_PREAD64, saved, output(firstReadBytes), number(firstReadBytes), number(0)).with(resultIsSize)
	replies, err := f.chain(openat(cwd, name, unix.O_RDONLY, 0).with(saveResult), statx(saved, "", unix.AT_EMPTY_PATH), first)
	if len(replies) == 0 || replies[0].err != nil {
		return nil, pathError("open", name, err)
	}
	info := infoOf("", replies[1])
	if replies[1].err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		err = errNotRegular
	}
	if err != nil {
		f.close(replies[0].value)
		return nil, pathError("read", name, err)
	}
	r := &fileReader{files: f, name: name, fd: replies[0].value, unread: replies[2].output}
	// The files in /proc have content and no size.
	if r.atEnd = len(r.unread) == 0 || info.Size() == int64(len(r.unread)); !r.atEnd {
		_, err = f.do(sys(unix.SYS_LSEEK, number(r.fd), number(len(r.unread)), number(io.SeekStart)))
	}
	if err == nil && info.Size() > transferBytes {
		r.shared, err = f.openWindow()
	}
	return r, pathError("read", name, err)
}

// next returns the following piece of the file, which is empty at its end, and valid until the next call.
func (r *fileReader) next() ([]byte, error) {
	for ; r.asked < r.received+transfersAhead; r.asked++ {
		if r.shared != nil {
			r.files.send(r.shared.fromFile(r.asked, r.fd)...)
		} else {
			r.files.send(read(number(r.fd), transferBytes))
		}
	}
	got, err := r.files.receive(r.buffer)
	if err = cmp.Or(err, got.err); err == nil && r.shared != nil {
		got, err = r.files.receive(nil)
		slot, _ := r.shared.slot(r.received)
		if err = cmp.Or(err, got.err); err == nil && got.value > len(slot) {
			err = ErrProtocol
		} else if err == nil {
			got.output = slot[:got.value]
		}
	} else {
		r.buffer = got.output
	}
	r.received++
	return got.output, pathError("read", r.name, err)
}

func (r *fileReader) Read(to []byte) (_ int, err error) {
	if len(r.unread) == 0 && !r.atEnd {
		if r.unread, err = r.next(); err != nil {
			return 0, err
		}
		r.atEnd = len(r.unread) == 0
	}
	if len(r.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(to, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *fileReader) Close() error {
	// The reads ahead are taken first, since they might fill the connection while a later call is being sent.
	for len(r.files.pending) > 0 {
		if _, err := r.files.receive(r.buffer); err != nil {
			return err
		}
	}
	r.files.close(r.fd)
	return nil
}
