package tree

import "slices"

// Split divides a layer that is to be shared. overlayfs copies a lower file up under one name alone, which would part it
// from its hard links. So linked has the files with several names, which each user of the layer gets a copy of, and shared
// has the rest.
func Split(root *Node) (shared, linked *Node) {
	shared, linked = root.withChildren(nil), overlayOf(root)
	for _, child := range root.Children {
		switch {
		case child.isDir():
			s, l := Split(child)
			if shared.Children = append(shared.Children, s); len(l.Children) > 0 {
				linked.Children = append(linked.Children, l)
			}
		case child.Link != 0:
			linked.Children = append(linked.Children, child)
		default:
			shared.Children = append(shared.Children, child)
		}
	}
	return shared, linked
}

// overlayOf returns an empty directory that changes nothing when it lies over dir.
func overlayOf(dir *Node) *Node {
	return &Node{Name: dir.Name, Metadata: dir.Metadata, Content: Content{Xattrs: dir.Xattrs}}
}

// Since returns a layer that shows later when it lies over shared, which is from Split of an earlier state of the same
// directory. It fails if a lower directory has been renamed in between, since shared would then be in the way.
func Since(shared, later *Node) (changes *Node, ok bool) {
	changes = overlayOf(later)
	for old, now := range pairs(shared, later) {
		switch {
		case now == nil && old.isWhiteout():
			return nil, false
		case now == nil:
			now = &Node{Name: old.Name, Metadata: Metadata{Mode: whiteoutMode}}
		case old != nil && old.isDir() && now.isDir() && old.Opaque == now.Opaque && old.Target == now.Target:
			if now, ok = Since(old, now); !ok {
				return nil, false
			}
			if len(now.Children) == 0 && now.Metadata == old.Metadata && slices.Equal(now.Xattrs, old.Xattrs) {
				continue
			}
		case now.isDir():
			if old != nil && !now.Opaque && old.isDir() || hasRenamed(now) {
				return nil, false
			}
		case old != nil && now.Link == 0 && now.Accessed == old.Accessed && sameFile(old, now, true):
			continue
		}
		changes.Children = append(changes.Children, now)
	}
	return changes, true
}

func hasRenamed(root *Node) bool {
	for node := range root.All() {
		if node.isDir() && node.Target != "" {
			return true
		}
	}
	return false
}
