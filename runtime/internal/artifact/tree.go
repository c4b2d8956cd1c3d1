package artifact

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// Bounds on an entry's name, which leave room for the directories above it on the host and in the sandbox.
const (
	maxPathBytes = 2048
	maxNameBytes = 255
	maxPathDepth = 64
)

// tree builds a directory from untrusted entries, within limits. It never writes through a link, so an entry lands
// where its name says, and os.Root confines it besides. A later entry replaces an earlier one of the same name.
type tree struct {
	root    *os.Root
	limits  Limits
	disk    diskspace.Disk
	bytes   int64
	entries int
	// streamLeft is how many more bytes of tar streams may be read, headers and skipped content included.
	streamLeft int64
	// lastDir is known to be a directory, as are all above it. Archives list a directory's entries together.
	lastDir string
}

func newTree(dir string, limits Limits, disk diskspace.Disk) (*tree, error) {
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	// Layers are read twice, and an entry's headers and padding take a few KiB at most.
	streamLeft := 2 * (limits.Bytes + int64(limits.Entries)<<13 + 1<<20)
	return &tree{root: root, limits: limits, disk: disk, streamLeft: streamLeft, lastDir: "."}, nil
}

func (t *tree) close() { t.root.Close() }

func (t *tree) addDirectory(name string) error {
	name, err := cleanName(name)
	if err != nil || name == "." {
		return err
	}
	if t.isDirectory(name) {
		return t.spend(0)
	}
	if _, err := t.makeRoom(name, 0); err != nil {
		return err
	}
	return t.mkdir(name)
}

// addFile reads exactly size bytes.
func (t *tree) addFile(name string, mode fs.FileMode, size int64, content io.Reader) error {
	name, err := t.makeRoom(name, size)
	if err != nil {
		return err
	}
	file, err := t.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	perm := fs.FileMode(0o644)
	if mode&0o111 != 0 {
		perm = 0o755
	}
	if _, err = io.CopyN(file, t.disk.Reader(content), size); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return errors.Join(err, file.Chmod(perm), file.Close())
}

// addSymlink accepts any target for now: where it leads depends on later entries, so publish judges it.
func (t *tree) addSymlink(name, target string) error {
	if target == "" || len(target) > maxPathBytes || strings.ContainsRune(target, 0) {
		return &InvalidError{fmt.Sprintf("link %q has an empty, malformed or overlong target", name)}
	}
	name, err := t.makeRoom(name, 0)
	if err != nil {
		return err
	}
	return t.root.Symlink(target, name)
}

// addSymlinkFrom is addSymlink for the formats that store the target as the entry's content.
func (t *tree) addSymlinkFrom(name string, content io.Reader) error {
	target, err := io.ReadAll(io.LimitReader(content, maxPathBytes+1))
	if err != nil {
		return err
	}
	return t.addSymlink(name, string(target))
}

func (t *tree) addHardLink(name, target string) error {
	name, err := t.makeRoom(name, 0)
	if err != nil {
		return err
	}
	if cleaned, err := cleanName(target); err == nil && t.isDirectory(path.Dir(cleaned)) {
		if info, err := t.root.Lstat(cleaned); err == nil && !info.IsDir() {
			// Whoever copies the tree may store each name's content, so each counts.
			if err := t.spendBytes(info.Size()); err != nil {
				return err
			}
			return t.root.Link(cleaned, name)
		}
	}
	return &InvalidError{fmt.Sprintf("hard link %q points to %q, which is not an earlier file of the artifact", name, target)}
}

// remove deletes an entry and all below it, if it exists.
func (t *tree) remove(name string) error {
	if !t.isDirectory(path.Dir(name)) {
		return nil
	}
	t.lastDir = "."
	return t.root.RemoveAll(name)
}

// empty deletes all below a directory, or else the file or link that has its name.
func (t *tree) empty(dir string) error {
	if !t.isDirectory(dir) {
		return t.remove(dir)
	}
	entries, err := os.ReadDir(filepath.Join(t.root.Name(), dir))
	for _, entry := range entries {
		err = errors.Join(err, t.remove(path.Join(dir, entry.Name())))
	}
	return err
}

// makeRoom charges an entry to the limits, creates its parents, clears its place and returns its clean name.
func (t *tree) makeRoom(name string, size int64) (string, error) {
	name, err := cleanName(name)
	if err != nil {
		return "", err
	}
	if name == "." {
		return "", &InvalidError{"an entry that is not a directory has no name"}
	}
	if err := t.spend(size); err != nil {
		return "", err
	}
	if err := t.makeParents(path.Dir(name), name); err != nil {
		return "", err
	}
	return name, t.root.RemoveAll(name)
}

func (t *tree) makeParents(dir, entry string) error {
	if !t.knownDirectory(dir) {
		if err := t.makeParents(path.Dir(dir), entry); err != nil {
			return err
		}
		info, err := t.root.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) {
			if err = t.spend(0); err == nil {
				err = t.mkdir(dir)
			}
		} else if err == nil && !info.IsDir() {
			err = &InvalidError{fmt.Sprintf("entry %q lies under %q, which is a link or a file", entry, dir)}
		}
		if err != nil {
			return err
		}
	}
	t.lastDir = dir
	return nil
}

func (t *tree) mkdir(name string) error {
	if err := t.root.Mkdir(name, 0o755); err != nil {
		return err
	}
	return t.root.Chmod(name, 0o755) // Whatever the umask is.
}

func (t *tree) knownDirectory(name string) bool {
	return name == "." || strings.HasPrefix(t.lastDir+"/", name+"/")
}

// isDirectory reports whether name is a directory that is reached through no link.
func (t *tree) isDirectory(name string) bool {
	if t.knownDirectory(name) {
		return true
	}
	if !t.isDirectory(path.Dir(name)) {
		return false
	}
	info, err := t.root.Lstat(name)
	return err == nil && info.IsDir()
}

// spend charges one entry of this size.
func (t *tree) spend(size int64) error {
	if t.entries++; t.entries > t.limits.Entries {
		return t.tooManyEntries()
	}
	if err := t.spendBytes(size); err != nil {
		return err
	}
	return t.disk.Check(diskspace.Amount{Bytes: size, Inodes: 1})
}

func (t *tree) spendBytes(size int64) error {
	if size < 0 || size > t.limits.Bytes-t.bytes {
		return t.tooLarge()
	}
	t.bytes += size
	return nil
}

func (t *tree) tooManyEntries() error {
	return &InvalidError{fmt.Sprintf("it has more than the limit of %d entries", t.limits.Entries)}
}

func (t *tree) tooLarge() error {
	return &InvalidError{"it unpacks to more than the limit of " + byteSize(t.limits.Bytes)}
}

// publish moves a sub-directory to dest, provided that its links stay inside it.
func (t *tree) publish(ctx context.Context, sub, dest string) error {
	if !t.isDirectory(sub) {
		return missingDirectory(sub)
	}
	dir := filepath.Join(t.root.Name(), sub)
	root, err := t.root.OpenRoot(sub)
	if err != nil {
		return err
	}
	defer root.Close()
	// An fs.FS would refuse names that are not UTF-8.
	err = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return err
		}
		return errors.Join(ctx.Err(), checkSymlink(root, name[len(dir)+1:]))
	})
	if err != nil {
		return err
	}
	return os.Rename(dir, dest)
}

// checkSymlink lets a link dangle, but not leave the root, whether by its own text or by way of other links.
func checkSymlink(root *os.Root, name string) error {
	target, err := root.Readlink(name)
	if err != nil {
		return err
	}
	_, err = root.Stat(name)
	if errors.Is(err, syscall.ELOOP) {
		return &InvalidError{fmt.Sprintf("link %q is part of a loop or of too long a chain of links", name)}
	}
	dangles := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	if err == nil || dangles && filepath.IsLocal(path.Join(path.Dir(name), target)) {
		return nil
	}
	return &InvalidError{fmt.Sprintf("link %q points to %q, outside the mounted directory", name, target)}
}

func missingDirectory(name string) error {
	return &InvalidError{fmt.Sprintf("it has no directory %q; check path", name)}
}

func cleanName(name string) (string, error) {
	cleaned := path.Clean(name)
	parts := strings.Split(cleaned, "/")
	switch {
	case len(cleaned) > maxPathBytes || len(parts) > maxPathDepth ||
		slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxNameBytes }):
		return "", &InvalidError{fmt.Sprintf("the name that starts %.80q is too long or too deeply nested", name)}
	case strings.ContainsRune(name, 0):
		return "", &InvalidError{fmt.Sprintf("entry %q has a NUL in its name", name)}
	case !filepath.IsLocal(cleaned):
		return "", &InvalidError{fmt.Sprintf("entry %q lies outside the artifact's root", name)}
	}
	return cleaned, nil
}
