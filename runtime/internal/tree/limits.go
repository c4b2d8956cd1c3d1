package tree

import (
	"errors"
	"fmt"
)

// A tree is held in memory and walked by recursion. A disk's own limits do not bound that, since hard links take no inode
// and files can share a block of attributes.
const (
	maxEntries = 5_000_000
	maxDepth   = 100_000
	// maxTextBytes bounds the names, the targets of links and the attributes together.
	maxTextBytes = 512 << 20
)

// ErrTooLarge is wrapped by the error for a tree that is past a limit.
var ErrTooLarge = errors.New("the files cannot be stored")

// budget holds one tree to the limits.
type budget struct{ entries, text int }

func (b *budget) admit(n *Node, depth int) error {
	b.entries++
	b.text += len(n.Name) + len(n.Target)
	for _, x := range n.Xattrs {
		b.text += len(x.Name) + len(x.Value)
	}
	switch {
	case b.entries > maxEntries:
		return fmt.Errorf("%w: there are more than %d of them", ErrTooLarge, maxEntries)
	case b.text > maxTextBytes:
		return fmt.Errorf("%w: their names and attributes take more than %d MiB", ErrTooLarge, maxTextBytes>>20)
	case depth > maxDepth:
		return fmt.Errorf("%w: their directories are nested more than %d deep", ErrTooLarge, maxDepth)
	}
	return nil
}
