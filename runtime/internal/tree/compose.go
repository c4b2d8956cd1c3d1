package tree

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// Compose returns one layer that shows what these do, of which the first is the lowest. There is at least one.
func Compose(layers ...*Node) *Node {
	result := layers[0]
	for _, upper := range layers[1:] {
		result = composer{result}.directory(upper, lookup{node: result}, lookup{node: result})
	}
	return result
}

// composer lays a layer over lower.
type composer struct{ lower *Node }

// lookup is where a path leads in the lower layer.
type lookup struct {
	// node is the lower layer's directory there, or nil.
	node *Node
	// below is where the search goes on in the layers under that one, unless it is hidden.
	below  *place
	hidden bool
}

// step follows overlayfs in looking up a name.
func (l lookup) step(name string) lookup {
	next := lookup{below: &place{l.below, name}, hidden: l.hidden}
	switch found := l.node.child(name); {
	case found == nil:
	case !found.isDir():
		next.hidden = true
	case found.Opaque:
		next.node, next.hidden = found, true
	case path.IsAbs(found.Target):
		next = lookup{}.follow(found.Target)
		next.node = found
	default:
		next.node, next.below.name = found, cmp.Or(found.Target, name)
	}
	return next
}

// follow looks up a path below l.
func (l lookup) follow(target string) lookup {
	for name := range strings.FieldsFuncSeq(target, func(r rune) bool { return r == '/' }) {
		l = l.step(name)
	}
	return l
}

// directory merges upper with the directory that it leads to. The result will lie where a search leads to natural.
func (c composer) directory(upper *Node, leads, natural lookup) *Node {
	result := upper.withChildren(nil)
	result.Opaque, result.Target = leads.hidden && (!natural.hidden || upper.Opaque), ""
	if !leads.hidden && (natural.hidden || !leads.below.equal(natural.below)) {
		result.Target = leads.below.path()
	}
	for low, up := range pairs(leads.node, upper) {
		switch {
		case up == nil:
			up = low
		case up.isDir():
			next := lookup{hidden: true}
			if path.IsAbs(up.Target) && !up.Opaque {
				next = lookup{node: c.lower}.follow(up.Target)
			} else if !up.Opaque {
				next = leads.step(cmp.Or(up.Target, up.Name))
			}
			up = c.directory(up, next, lookup{below: &place{leads.below, up.Name}, hidden: leads.hidden})
		}
		// With nothing to hide, overlayfs would list a whiteout as if it were a file.
		if !up.isWhiteout() || !leads.hidden {
			result.Children = append(result.Children, up)
		}
	}
	return result
}

func (p *place) equal(other *place) bool {
	for p != other && p != nil && other != nil && p.name == other.name {
		p, other = p.parent, other.parent
	}
	return p == other
}

// path is the whole of it, unlike String.
func (p *place) path() string {
	var names []string
	for ; p != nil; p = p.parent {
		names = append(names, p.name)
	}
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}
