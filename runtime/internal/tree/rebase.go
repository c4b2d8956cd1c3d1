package tree

import (
	"bytes"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Unhide prepares a layer for another image. overlayfs makes every new directory opaque, which would hide what the new image
// has under that name. Only those that replaced a directory of the old image or of under, the layers between, stay so.
// It returns root itself if nothing changes. under may be nil.
func Unhide(root, under *Node, oldImage string) *Node { return unhide(root, under, image(oldImage)) }

func unhide(dir, under *Node, old image) *Node {
	children := slices.Clone(dir.Children)
	for i, child := range children {
		between := under.child(child.Name)
		lower, below := old.entry(child.Name)
		switch {
		case child.isDir() && child.Opaque && between == nil && lower == nil:
			children[i] = child.withChildren(child.Children)
			children[i].Opaque = false
		case child.merges() && (between == nil || between.merges()):
			children[i] = unhide(child, between, below)
		}
	}
	if slices.Equal(children, dir.Children) {
		return dir
	}
	return dir.withChildren(children)
}

// Conflicts yields the paths at which a layer hides a difference between two images. They are safe for a terminal.
func Conflicts(root *Node, oldImage, newImage string) iter.Seq[string] {
	return func(yield func(string) bool) { conflicts(root, nil, image(oldImage), image(newImage), yield) }
}

func conflicts(dir *Node, at *place, before, after image, yield func(string) bool) bool {
	for _, child := range dir.Children {
		was, wasDir := before.entry(child.Name)
		is, isDir := after.entry(child.Name)
		switch where := (&place{at, child.Name}); {
		case was == nil && is == nil:
		case child.merges() && (is == nil || isDir != ""):
			if !conflicts(child, where, wasDir, isDir, yield) {
				return false
			}
		case differs(before, after, child.Name) && !yield(where.String()):
			return false
		}
	}
	return true
}

// differs compares one entry of two images, and all that is below it. Times do not count, since every build changes them.
// What cannot be read counts as different.
func differs(before, after image, name string) bool {
	was, wasDir := before.entry(name)
	is, isDir := after.entry(name)
	if was == nil || is == nil || was.Mode != is.Mode || was.Uid != is.Uid || was.Gid != is.Gid {
		return true
	}
	left, right := filepath.Join(string(before), name), filepath.Join(string(after), name)
	switch was.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		old, oldErr := os.ReadDir(left)
		now, nowErr := os.ReadDir(right)
		return oldErr != nil || nowErr != nil || len(old) != len(now) ||
			slices.ContainsFunc(old, func(e os.DirEntry) bool { return differs(wasDir, isDir, e.Name()) })
	case unix.S_IFLNK:
		old, oldErr := os.Readlink(left)
		now, nowErr := os.Readlink(right)
		return oldErr != nil || nowErr != nil || old != now
	case unix.S_IFREG:
		return (was.Dev != is.Dev || was.Ino != is.Ino) && (was.Size != is.Size || !sameBytes(left, right))
	}
	return false
}

func sameBytes(left, right string) bool {
	a, aErr := os.Open(left)
	if aErr != nil {
		return false
	}
	defer a.Close()
	b, bErr := os.Open(right)
	if bErr != nil {
		return false
	}
	defer b.Close()
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for aErr == nil && bErr == nil {
		var n, m int
		n, aErr = io.ReadFull(a, buf[:maxChunk])
		m, bErr = io.ReadFull(b, buf[maxChunk:2*maxChunk])
		if !bytes.Equal(buf[:n], buf[maxChunk:maxChunk+m]) {
			return false
		}
	}
	return atEnd(aErr) && atEnd(bErr)
}
