package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// stamp changes whenever a file does, since no system call sets a change time.
type stamp struct {
	inode   uint64
	changed int64
}

// clockTick is more than the step of the clock that the kernel stamps files with.
const clockTick = 20 * time.Millisecond

// readAhead is how many files the disk is asked for at once, since each small one that is not in memory is a request of its own.
const readAhead = 128

// ScanOptions say how much a Scan reads.
type ScanOptions struct {
	// Sink gets the content of the files. If it is nil, no file is read, and only those from Earlier have chunks.
	Sink Sink
	// Earlier is a previous result for the same directory, or nil. The files that have not changed since are not read.
	Earlier *Node
	// Synced is when the latest sync of the file system began. A write to a mapped page that was dirty then changes no
	// stamp, and neither may a second write within one tick of the clock. So later scans read such files again.
	Synced time.Time
}

// Scan reads the layer in a directory. If that changes meanwhile, the result is good only as a later scan's Earlier.
func Scan(ctx context.Context, dir string, opts ScanOptions) (*Node, error) {
	at, err := openCursor(dir)
	if err != nil {
		return nil, err
	}
	defer at.close()
	s := &scanner{
		at: at, sink: opts.Sink, trustedBefore: opts.Synced.Add(-clockTick).UnixNano(),
		links: map[uint64][]*Node{}, buf: make([]byte, 64<<10),
	}
	if opts.Earlier != nil {
		count := 0
		for range opts.Earlier.All() {
			count++
		}
		s.earlier = make(map[stamp]*Node, count)
		for node := range opts.Earlier.All() {
			s.earlier[node.stamp] = node
		}
	}
	s.reads, s.ctx = errgroup.WithContext(ctx)
	s.reads.SetLimit(readAhead)
	s.readers = semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))
	root, err := s.entry(".")
	if err == nil {
		root.Name = ""
		err = s.directory(root)
	}
	// A read that fails ends the walk, so its error is the cause.
	if failed := s.reads.Wait(); failed != nil || err != nil {
		return nil, cmp.Or(failed, err)
	}
	for _, names := range s.links {
		for _, other := range names[1:] {
			other.Content, other.stamp = names[0].Content, names[0].stamp
		}
	}
	return root, nil
}

type scanner struct {
	ctx           context.Context
	at            *cursor
	sink          Sink
	trustedBefore int64
	earlier       map[stamp]*Node
	// links has the names of each file that has several. Only the first is read.
	links  map[uint64][]*Node
	budget budget
	// reads are the files that are open, and readers bounds those of them that are being read.
	reads   *errgroup.Group
	readers *semaphore.Weighted
	buf     []byte
}

func (s *scanner) directory(dir *Node) error {
	names, err := s.names()
	if err != nil {
		return s.at.place.fail("list", err)
	}
	dir.Children = make([]*Node, 0, len(names))
	for _, name := range names {
		node, err := s.entry(name)
		if err == nil && node != nil && node.isDir() {
			err = s.at.within(name, func() error { return s.directory(node) })
		}
		switch {
		case errors.Is(err, unix.ENOENT) && s.at.fd >= 0:
			// It has been removed since the listing.
		case err != nil:
			return err
		case node != nil:
			dir.Children = append(dir.Children, node)
		}
	}
	return context.Cause(s.ctx)
}

func (s *scanner) names() (names []string, _ error) {
	for {
		n, err := unix.Getdents(s.at.fd, s.buf)
		if n <= 0 {
			slices.Sort(names)
			return slices.Compact(names), err
		}
		if _, _, names = unix.ParseDirent(s.buf[:n], -1, names); len(names) > maxEntries {
			return nil, (&budget{entries: len(names)}).admit(&Node{}, 0)
		}
	}
}

// entry returns nil for a socket or a device, which cannot be used from inside a sandbox.
func (s *scanner) entry(name string) (*Node, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(s.at.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, s.at.at(name).fail("stat", err)
	}
	n := &Node{Name: name, Metadata: metadataOf(&st)}
	switch kind := n.kind(); {
	case kind == whiteoutMode && st.Rdev == 0:
		n.Metadata = Metadata{Mode: whiteoutMode}
		return n, s.budget.admit(n, s.at.depth)
	case !storable(kind):
		return nil, nil
	case st.Nlink > 1 && !n.isDir():
		n.Link = st.Ino
		if s.links[n.Link] = append(s.links[n.Link], n); len(s.links[n.Link]) > 1 {
			n.Target, n.Xattrs = s.links[n.Link][0].Target, s.links[n.Link][0].Xattrs
			return n, s.budget.admit(n, s.at.depth)
		}
	}
	if n.kind() == unix.S_IFREG {
		n.Size = st.Size
	}
	found := stamp{st.Ino, st.Ctim.Nano()}
	if old := s.earlier[found]; old != nil && old.Modified == n.Modified && old.Size == n.Size && s.keeps(old.Chunks) {
		n.Content, n.stamp = old.Content, found
		return n, s.budget.admit(n, s.at.depth)
	}
	if found.changed < s.trustedBefore && s.sink != nil {
		n.stamp = found
	}
	if err := s.describe(n); err != nil {
		return nil, s.at.at(name).fail("read", err)
	}
	return n, s.budget.admit(n, s.at.depth)
}

func storable(kind uint32) bool {
	return kind == unix.S_IFREG || kind == unix.S_IFDIR || kind == unix.S_IFLNK || kind == unix.S_IFIFO
}

func (s *scanner) keeps(chunks []Chunk) bool {
	return s.sink == nil || !slices.ContainsFunc(chunks, func(c Chunk) bool { return !s.sink.Keep(c.ID) })
}

// describe fills in a node's Content. A file's chunks follow in the background.
func (s *scanner) describe(n *Node) error {
	path := s.at.path(n.Name)
	size, err := unix.Llistxattr(path, s.buf)
	if err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(string(s.buf[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Lgetxattr(path, name, s.buf); err != nil {
			return err
		}
		n.addXattr(name, string(s.buf[:size]))
	}
	if n.kind() == unix.S_IFLNK {
		size, err = unix.Readlinkat(s.at.fd, n.Name, s.buf)
		n.Target = string(s.buf[:max(size, 0)])
	}
	if n.Size == 0 || s.sink == nil {
		return err
	}
	// Without O_NONBLOCK, a FIFO that took the file's place would hold the open for ever.
	fd, err := unix.Openat(s.at.fd, n.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	where := s.at.at(n.Name)
	s.reads.Go(func() error {
		file := os.NewFile(uintptr(fd), "")
		defer file.Close()
		_ = unix.Fadvise(fd, 0, maxChunk, unix.FADV_WILLNEED) // It only saves time.
		if err := s.readers.Acquire(s.ctx, 1); err != nil {
			return context.Cause(s.ctx)
		}
		defer s.readers.Release(1)
		return where.fail("store", s.read(n, file))
	})
	return context.Cause(s.ctx)
}

// read stores a file's data and passes over its holes. A seek to data also waits for a write that is under way, whose
// stamp has been set already.
func (s *scanner) read(n *Node, file *os.File) error {
	if info, err := file.Stat(); err != nil || info.Sys().(*syscall.Stat_t).Ino != n.stamp.inode {
		n.stamp = stamp{}
	}
	for end := int64(0); end < n.Size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			data := io.NewSectionReader(file, start, max(min(end, n.Size)-start, 0))
			n.Chunks, err = appendChunks(n.Chunks, s.sink, contextReader{s.ctx, data}, start)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(data []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(data)
}
