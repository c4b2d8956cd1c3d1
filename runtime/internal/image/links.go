package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// linkGroup is the absolute names of one file that has several.
//
// overlayfs shows a file with the link count that it has in its own layer, and copies up one name at a time. So a layer
// that hides, changes or links to one name of a group takes over all the others too.
type linkGroup []string

// linkKeeper does that for a layer that is written through a view.
type linkKeeper struct {
	// root is the view, and upper is where its changes go.
	root, upper string
	room        *budget
	byName      map[string]linkGroup
}

func newLinkKeeper(root, upper string, room *budget, groups []linkGroup) *linkKeeper {
	k := &linkKeeper{root: root, upper: upper, room: room, byName: map[string]linkGroup{}}
	for _, group := range groups {
		for _, name := range group {
			k.byName[name] = group
		}
	}
	return k
}

// copyUp moves a file of a lower layer into the upper one, under all the names that it still has. It leaves anything else
// as it is.
func (k *linkKeeper) copyUp(path string) error {
	name, inside := strings.CutPrefix(path, k.root)
	if !inside || covers(k.upper, name) {
		return nil
	}
	info, err := os.Lstat(path)
	if err != nil || info.IsDir() {
		return ignoreAbsent(err)
	}
	if err := k.room.admitCopy(info.Size()); err != nil {
		return err
	}
	if err := touch(path); err != nil {
		return err
	}
	for _, other := range k.byName[name] {
		if covers(k.upper, other) {
			continue
		}
		link := filepath.Join(k.root, other)
		err := keepingTimes(filepath.Dir(link), func() error { return errors.Join(os.Remove(link), os.Link(path, link)) })
		if err != nil {
			return err
		}
	}
	return nil
}

// copyUpRest copies up what is left of each group that has lost a name.
func (k *linkKeeper) copyUpRest(groups []linkGroup) error {
	for _, group := range groups {
		if !slices.ContainsFunc(group, func(name string) bool { return covers(k.upper, name) }) {
			continue
		}
		for _, name := range group {
			if err := k.copyUp(filepath.Join(k.root, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// covers reports whether a layer's files have a name, or hide it.
func covers(files, name string) bool {
	path := files
	for element := range strings.SplitSeq(strings.TrimPrefix(name, "/"), "/") {
		path = filepath.Join(path, element)
		info, err := os.Lstat(path)
		if err != nil {
			return false
		}
		if !info.IsDir() || isOpaque(path) {
			break
		}
	}
	return true
}

// touch makes overlayfs copy a file up, and changes nothing of it.
func touch(path string) error {
	return keepingTimes(path, func() error { return nil })
}

func keepingTimes(path string, change func() error) error {
	info, err := os.Lstat(path)
	if err == nil {
		err = change()
	}
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	times := []unix.Timespec{unix.Timespec(stat.Atim), unix.Timespec(stat.Mtim)}
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, path, times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "set the times of", Path: path, Err: err}
	}
	return nil
}
