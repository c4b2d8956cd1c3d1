package guest

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/filecopy"
)

// dir is a filecopy.Dir in the container. Its descriptors last as long as the session, which needs them to remove an
// unfinished file.
type dir struct {
	files *Files
	fd    int
	// inner is the directory below that was last written to, and innerFD is open unless inner is empty.
	inner   string
	innerFD int
}

// OpenDir implements filecopy.Target.
func (f *Files) OpenDir(name string) (filecopy.Dir, error) {
	opened, err := f.onPath("open", name, openat(cwd, name, unix.O_PATH|unix.O_DIRECTORY, 0))
	return &dir{files: f, fd: opened.value}, err
}

// below opens a directory without following any link out of this one.
func (d *dir) below(name string) (int, error) {
	if err := checkPath(name); err != nil {
		return 0, err
	}
	how, _ := binary.Append(nil, binary.NativeEndian, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_BENEATH})
	opened, err := d.files.do(sys(unix.SYS_OPENAT2, number(d.fd), text(name), pointer(how), number(len(how))))
	if errors.Is(err, unix.EXDEV) {
		err = errors.New("a link leads out of the copy")
	}
	return opened.value, err
}

// parent returns the directory that holds name, and its last element.
func (d *dir) parent(name string) (argument, string, error) {
	if err := checkPath(name); err != nil {
		return argument{}, "", err
	}
	if inner := path.Dir(name); inner != d.inner {
		fd, err := d.below(inner)
		if err != nil {
			return argument{}, "", err
		}
		if d.inner != "" {
			d.files.close(d.innerFD)
		}
		d.inner, d.innerFD = inner, fd
	}
	return number(d.innerFD), path.Base(name), nil
}

func (d *dir) OpenDir(name string) (filecopy.Dir, error) {
	fd, err := d.below(name)
	return &dir{files: d.files, fd: fd}, err
}

func (d *dir) Close() error { return nil }

func (d *dir) EnsureDir(name string, mode fs.FileMode) error {
	parent, base, err := d.parent(name)
	if err == nil {
		err = d.files.mkdir(parent, base, mode)
	}
	if errors.Is(err, unix.EEXIST) {
		var fd int
		if fd, err = d.below(name); err == nil {
			d.files.close(fd)
		}
	}
	return err
}

func (d *dir) ReplaceFile(name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	parent, base, err := d.parent(name)
	if err != nil {
		return err
	}
	return d.files.replace(parent, base, mode, content, append(chown(saved, "", d.files.Owner), setTime(modified)))
}

// replaceBy makes something under another name with the calls of create, and renames it.
func (d *dir) replaceBy(name string, create func(parent argument, partial string) []call) error {
	parent, base, err := d.parent(name)
	if err != nil {
		return err
	}
	partial := filecopy.PartialName()
	calls := append([]call{sys(callRemoveAtEnd, parent, text(partial))}, create(parent, partial)...)
	_, err = d.files.chain(append(calls, rename(parent, partial, parent, base))...)
	// A rename between two names of one file leaves both.
	d.files.send(sys(unix.SYS_UNLINKAT, parent, text(partial), number(0)))
	return err
}

func (d *dir) ReplaceBySymlink(name, target string) error {
	if err := checkPath(target); err != nil {
		return err
	}
	return d.replaceBy(name, func(parent argument, partial string) []call {
		return append([]call{sys(unix.SYS_SYMLINKAT, text(target), parent, text(partial))}, chown(parent, partial, d.files.Owner)...)
	})
}

func (d *dir) ReplaceByLink(name, existing string) error {
	if err := checkPath(existing); err != nil {
		return err
	}
	from, err := d.below(path.Dir(existing))
	if err != nil {
		return err
	}
	defer d.files.close(from)
	return d.replaceBy(name, func(parent argument, partial string) []call {
		return []call{sys(unix.SYS_LINKAT, number(from), text(path.Base(existing)), parent, text(partial), number(0))}
	})
}
