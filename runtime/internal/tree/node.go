// Package tree owns the description of one layer of an overlay file system: reading it from a directory, writing it to one,
// storing it as chunks, and comparing or combining two of them.
//
// A layer's content is hostile. Nothing here follows a link in it, opens anything but a regular file or a directory, or
// names a file by more than one component.
package tree

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot"
)

// Node is one entry of a layer. Trees share nodes, so none is changed once its tree is complete.
type Node struct {
	Name string
	Metadata
	// Link is the same for the names of one file, and 0 for a file with one name.
	Link uint64
	Content

	// Children are in the order of their names.
	Children []*Node

	// stamp is zero unless the node was read from a directory, and its file cannot have changed since without a new stamp.
	stamp stamp
}

// Metadata is what stat says of an entry.
type Metadata struct {
	// Mode has the type and the permissions.
	Mode, UID, GID     uint32
	Modified, Accessed unix.Timespec
}

// Content is what it takes more than a stat to learn.
type Content struct {
	// Size and Chunks are a regular file's. What no chunk covers is a hole.
	Size   int64
	Chunks []Chunk
	// Target is a symbolic link's. For a directory that was renamed, it is the path of its lower part: absolute, or a
	// sibling's name.
	Target string
	// Opaque is set on a directory that hides the lower layers' directory of its name.
	Opaque bool
	// Xattrs are in the order of their names.
	Xattrs []Xattr
}

// Chunk is a run of a file's bytes.
type Chunk struct {
	Offset, Size int64
	ID           snapshot.ChunkID
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// whiteoutMode is that of an entry which hides the lower layers' entry of its name. On disk it is the character device 0:0.
const whiteoutMode = unix.S_IFCHR

// The attributes by which overlayfs marks a directory.
const (
	opaqueXattr   = "trusted.overlay.opaque"
	redirectXattr = "trusted.overlay.redirect"
	originXattr   = "trusted.overlay.origin"
)

func (m Metadata) kind() uint32     { return m.Mode & unix.S_IFMT }
func (m Metadata) isDir() bool      { return m.kind() == unix.S_IFDIR }
func (m Metadata) isWhiteout() bool { return m.kind() == whiteoutMode }

// merges reports whether a directory shows the lower layers' directory of the same name.
func (n *Node) merges() bool { return n.isDir() && !n.Opaque && n.Target == "" }

func metadataOf(st *unix.Stat_t) Metadata {
	return Metadata{Mode: st.Mode, UID: st.Uid, GID: st.Gid, Modified: st.Mtim, Accessed: st.Atim}
}

// EmptyLike returns a layer with no entries, whose root is like the directory at a path.
func EmptyLike(dir string) (*Node, error) {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return nil, fmt.Errorf("stat %s: %w", dir, err)
	}
	return &Node{Metadata: metadataOf(&st)}, nil
}

// addXattr keeps the attributes that a workload can see. The others are overlayfs's own, or the host's security labels.
func (n *Node) addXattr(name, value string) {
	switch {
	case name == opaqueXattr && n.isDir():
		n.Opaque = value == "y"
	case name == redirectXattr && n.isDir():
		n.Target = value
	case visibleXattr(name):
		at, _ := slices.BinarySearchFunc(n.Xattrs, name, func(x Xattr, name string) int { return cmp.Compare(x.Name, name) })
		n.Xattrs = slices.Insert(n.Xattrs, at, Xattr{name, value})
	}
}

func visibleXattr(name string) bool {
	return strings.HasPrefix(name, "user.") || name == "security.capability" || strings.HasPrefix(name, "system.posix_acl_")
}

// child returns nil if n is nil or has no such entry.
func (n *Node) child(name string) *Node {
	if n == nil {
		return nil
	}
	if at, found := slices.BinarySearchFunc(n.Children, name, func(c *Node, name string) int { return cmp.Compare(c.Name, name) }); found {
		return n.Children[at]
	}
	return nil
}

func (n *Node) withChildren(children []*Node) *Node {
	changed := *n
	changed.Children = children
	return &changed
}

// All yields a tree's nodes, each directory before its entries.
func (n *Node) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { n.visit(yield) }
}

// names is All, and also says whether a node is the first name of its file.
func (n *Node) names() iter.Seq2[*Node, bool] {
	return func(yield func(*Node, bool) bool) {
		seen := map[uint64]bool{}
		n.visit(func(node *Node) bool {
			first := node.Link == 0 || !seen[node.Link]
			if node.Link != 0 {
				seen[node.Link] = true
			}
			return yield(node, first)
		})
	}
}

func (n *Node) visit(yield func(*Node) bool) bool {
	return yield(n) && !slices.ContainsFunc(n.Children, func(c *Node) bool { return !c.visit(yield) })
}

// pairs yields the entries of two directories by name, with nil for the side that lacks one. Either directory may be nil.
func pairs(a, b *Node) iter.Seq2[*Node, *Node] {
	return func(yield func(*Node, *Node) bool) {
		left, right := cmp.Or(a, &Node{}).Children, cmp.Or(b, &Node{}).Children
		for len(left)+len(right) > 0 {
			var l, r *Node
			if len(right) == 0 || len(left) > 0 && left[0].Name <= right[0].Name {
				l, left = left[0], left[1:]
			}
			if len(right) > 0 && (l == nil || l.Name == right[0].Name) {
				r, right = right[0], right[1:]
			}
			if !yield(l, r) {
				return
			}
		}
	}
}

const blockBytes = 4096

// Usage is about the room that a tree takes on a disk, and no less.
func (n *Node) Usage() (bytes, inodes int64) {
	for node, first := range n.names() {
		bytes += int64(2*len(node.Name)) + 24
		if node.isWhiteout() || !first {
			continue
		}
		inodes++
		var data int64
		for _, chunk := range node.Chunks {
			// A chunk may be an extent of its own.
			data += chunk.Size + 24
		}
		if len(node.Xattrs) > 0 || node.Target != "" {
			data += blockBytes
		}
		if node.isDir() {
			data += blockBytes
		}
		bytes += (data + blockBytes - 1) / blockBytes * blockBytes
	}
	return bytes, inodes
}
