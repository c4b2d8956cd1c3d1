package soak_test

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

// file is an inode, a directory or a deletion.
type file struct {
	mode    fs.FileMode
	content string
	// inode is the same for hard links. It is 0 for a directory, and for a file that came from an image or a golden build.
	inode uint64
	// written stands for the time of modification.
	written uint64
	// deleted hides a file of the image.
	deleted bool
}

// files are those that lie over an image, by path: the golden build's and the actor's own. A value never changes.
type files map[string]file

func (f files) same(other files) bool { return maps.Equal(f, other) }

// over returns what a container sees.
func (f files) over(img *image) files {
	seen := maps.Clone(img.files)
	maps.Copy(seen, f)
	maps.DeleteFunc(seen, func(_ string, f file) bool { return f.deleted })
	return seen
}

func (f files) listing() string {
	var lines []string
	for name, file := range f {
		lines = append(lines, filetree.Line(name, file.mode, []byte(file.content)))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// conflicts returns the paths at which the files hide a difference between two images.
func (f files) conflicts(before, after *image) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if before.files[name] != after.files[name] {
			paths = append(paths, name)
		}
	}
	return paths
}

// with returns the files after a change, whose seed is new.
func (f files) with(c filetree.Change, img *image) files {
	next := maps.Clone(f)
	target, exists := f.over(img)[c.Path]
	if !exists {
		target = file{mode: filetree.FileMode, inode: c.Seed}
	}
	switch c.Action {
	case filetree.Write:
		content := []byte(resized(target.content, max(len(target.content), c.Offset+c.Size)))
		copy(content[c.Offset:], filetree.Bytes(c.Seed, c.Size))
		target.content, target.written = string(content), c.Seed
	case filetree.Truncate:
		target.content, target.written = resized(target.content, c.Size), c.Seed
	case filetree.Chmod:
		target.mode = c.Mode
	case filetree.Mkdir:
		target = file{mode: fs.ModeDir | filetree.DirMode}
	case filetree.Symlink:
		target.mode, target.content = fs.ModeSymlink|fs.ModePerm, c.From
	case filetree.Link:
		target = f[c.From]
	case filetree.Rename:
		next.move(c.From, c.Path)
		return next
	case filetree.Remove:
		maps.DeleteFunc(next, func(name string, _ file) bool { return within(name, c.Path) })
		if _, shipped := img.files[c.Path]; shipped {
			next[c.Path] = file{deleted: true}
		}
		return next
	case filetree.Sync, filetree.SyncData:
		return f
	}
	for name, other := range f {
		if target.inode != 0 && other.inode == target.inode {
			next[name] = target
		}
	}
	next[c.Path] = target
	return next
}

func (f files) move(from, to string) {
	for name, file := range maps.Clone(f) {
		if within(name, from) {
			delete(f, name)
			f[to+strings.TrimPrefix(name, from)] = file
		}
	}
}

func within(name, top string) bool { return name == top || strings.HasPrefix(name, top+"/") }

func resized(content string, size int) string {
	return content[:min(size, len(content))] + strings.Repeat("\x00", max(size-len(content), 0))
}

// drawWrite returns a write that may leave a hole. One in eight is long enough for several chunks.
func drawWrite(random *rand.Rand, name string) filetree.Change {
	limit := 10_000
	if random.IntN(8) == 0 {
		limit = 1 << 20
	}
	return filetree.Change{Action: filetree.Write, Path: name, Seed: random.Uint64(), Offset: random.IntN(2) * random.IntN(limit), Size: 1 + random.IntN(limit)}
}

// drawChange returns a change that succeeds on what a container sees. There are few names, so that changes meet.
func drawChange(random *rand.Rand, seen files) filetree.Change {
	drawDir := func() string { return fmt.Sprint(workDir, "/dir", random.IntN(3)) }
	drawName := func(dir string) string { return fmt.Sprint(dir, "/file", random.IntN(3)) }
	dir, otherDir := drawDir(), drawDir()
	name, other := drawName(dir), drawName(otherDir)
	if random.IntN(4) == 0 {
		name = []string{sameInImages, differsInImages, differsInImages, builtFile}[random.IntN(4)]
	}
	has := func(name string) bool { return seen[name].mode != 0 }
	own := path.Dir(name) == dir
	c := filetree.Change{Path: name, Seed: random.Uint64()}
	switch roll := random.IntN(12); {
	case own && !has(dir):
		c.Action, c.Path = filetree.Mkdir, dir
	case own && roll == 0:
		c.Action, c.Path = filetree.Remove, dir
	case own && roll <= 3 && !has(otherDir):
		c.Action, c.Path, c.From = filetree.Rename, otherDir, dir
	case own && !has(name) && roll <= 6 && has(other) && seen[other].mode.IsRegular():
		c.Action, c.From = filetree.Link, other
	case own && !has(name) && roll == 7:
		c.Action, c.From = filetree.Symlink, other
	case !has(name):
		return drawWrite(random, name)
	case own && roll <= 3 && seen[other].inode != seen[name].inode:
		c.Action, c.Path, c.From = filetree.Rename, other, name
	// A boot would write the golden build's file again.
	case name != builtFile && roll == 4, !seen[name].mode.IsRegular():
		c.Action = filetree.Remove
	case roll == 5:
		c.Action, c.Mode = filetree.Chmod, seen[name].mode^0o111
	case roll == 6:
		c.Action, c.Size = filetree.Truncate, (len(seen[name].content)+1+random.IntN(9_999))%10_000
	default:
		return drawWrite(random, name)
	}
	return c
}
