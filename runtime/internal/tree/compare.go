package tree

import (
	"cmp"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// image is a directory of an image, reached through no link. It is empty where the image has none that can be told.
type image string

// entry returns what the directory has under a name, or nil, and that as a directory.
func (i image) entry(name string) (*unix.Stat_t, image) {
	var st unix.Stat_t
	path := filepath.Join(string(i), name)
	if i == "" || unix.Lstat(path, &st) != nil {
		return nil, ""
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return &st, ""
	}
	return &st, image(path)
}

// Same reports whether two layers show the same files over an image. Times of access do not count, nor do the times of
// directories, which a file that came and went has changed. Without content, neither do the files' bytes.
func Same(a, b *Node, imageDir string, content bool) bool {
	return comparer{content, map[[2]uint64]bool{}}.sameDirectory(a, b, image(imageDir), false)
}

type comparer struct {
	content bool
	// seen has the pairs of files with several names whose content has been compared.
	seen map[[2]uint64]bool
}

// sameDirectory is told by empty that the layers under a and b show nothing here.
func (c comparer) sameDirectory(a, b *Node, under image, empty bool) bool {
	if a.Mode != b.Mode || a.UID != b.UID || a.GID != b.GID || a.Target != b.Target || !slices.Equal(a.Xattrs, b.Xattrs) {
		return false
	}
	if a.Opaque != b.Opaque && !empty {
		return false
	}
	if a.Opaque || a.Target != "" {
		under, empty = "", a.Opaque
	}
	for left, right := range pairs(a, b) {
		if left != nil && right != nil && (!left.isDir() || !right.isDir()) {
			links := [2]uint64{left.Link, right.Link}
			if !sameFile(left, right, c.content && !c.seen[links]) {
				return false
			}
			c.seen[links] = left.Link != 0 && right.Link != 0
			continue
		}
		one := cmp.Or(left, right)
		lower, below := under.entry(one.Name)
		absent := lower == nil && (empty || under != "")
		if left == nil || right == nil {
			if one.isWhiteout() && absent {
				continue
			}
			if !one.merges() || below == "" {
				return false
			}
			left, right = one, &Node{Metadata: metadataOf(lower), Content: Content{Xattrs: one.Xattrs}}
		}
		if !c.sameDirectory(left, right, below, absent && left.Target == "") {
			return false
		}
	}
	return true
}

func sameFile(a, b *Node, content bool) bool {
	return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && a.Modified == b.Modified && a.Size == b.Size &&
		a.Target == b.Target && slices.Equal(a.Xattrs, b.Xattrs) && (!content || slices.Equal(a.Chunks, b.Chunks))
}
