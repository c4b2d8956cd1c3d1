package tree

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/printable"
)

// openLevels is how many of a directory's ancestors stay open. Those further down are found again through "..".
const openLevels = 64

const directoryFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

var errMoved = errors.New("a directory was moved while it was being read")

// cursor is the directory that a walk is in. It holds a bounded number of descriptors at any depth.
type cursor struct {
	fd    int
	place *place
	depth int
}

// place is a path, for messages, in a form that costs the same at any depth. The root is nil.
type place struct {
	parent *place
	name   string
}

func openCursor(dir string) (*cursor, error) {
	fd, err := unix.Open(dir, directoryFlags, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return &cursor{fd: fd}, nil
}

func (c *cursor) close() { _ = unix.Close(c.fd) }

// within calls visit with the cursor in a subdirectory. After an error, the cursor can only be closed.
func (c *cursor) within(name string, visit func() error) error {
	parent := c.fd
	child, err := unix.Openat(parent, name, directoryFlags, 0)
	if err != nil {
		return c.at(name).fail("open", err)
	}
	var left unix.Stat_t
	if c.depth >= openLevels {
		err = errors.Join(unix.Fstat(parent, &left), unix.Close(parent))
		parent = -1
	}
	c.fd, c.place, c.depth = child, c.at(name), c.depth+1
	if err == nil {
		err = visit()
	}
	if err == nil && parent < 0 {
		parent, err = reopenParent(c.fd, &left)
	}
	c.close()
	c.fd, c.place, c.depth = parent, c.place.parent, c.depth-1
	return err
}

func reopenParent(child int, left *unix.Stat_t) (int, error) {
	parent, err := unix.Openat(child, "..", directoryFlags, 0)
	if err != nil {
		return -1, err
	}
	var found unix.Stat_t
	if err = unix.Fstat(parent, &found); err == nil && found.Ino != left.Ino {
		err = errMoved
	}
	return parent, err
}

// path names an entry for the calls that take no directory. Those must not follow a link in the last component.
func (c *cursor) path(name string) string { return "/proc/self/fd/" + strconv.Itoa(c.fd) + "/" + name }

func (c *cursor) at(name string) *place { return &place{c.place, name} }

// shownLevels keeps a message short, however deep its file is.
const shownLevels = 32

// String is safe for a terminal.
func (p *place) String() string {
	var names []string
	for ; p != nil && len(names) < shownLevels; p = p.parent {
		names = append(names, p.name)
	}
	if names = append(names, "/"); p != nil {
		names[len(names)-1] = "…"
	}
	slices.Reverse(names)
	return printable.Line(path.Join(names...))
}

// fail returns nil for a nil error.
func (p *place) fail(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", action, p, err)
}
