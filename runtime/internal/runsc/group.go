package runsc

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// Group is a parent cgroup for sandboxes, which exists while it has any. The scheduler weighs them as one, so that
// however many wake at once, they leave the gateway and the rest of the machine their share. One process uses a name.
type Group struct {
	Name string

	mu      sync.Mutex
	members map[*Sandbox]struct{}
	// sizes counts the members in each subtree. Those that were adopted may be in another than this process was given.
	sizes map[cgroup]int
}

func (g *Group) join(s *Sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.members == nil {
		g.members, g.sizes = map[*Sandbox]struct{}{}, map[cgroup]int{}
	}
	if g.sizes[s.subtree] == 0 {
		s.subtree.child(g.Name).clearIdle()
	}
	if _, member := g.members[s]; !member {
		g.members[s] = struct{}{}
		g.sizes[s.subtree]++
	}
}

func (g *Group) leave(s *Sandbox) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, member := g.members[s]; member {
		delete(g.members, s)
		g.sizes[s.subtree]--
	}
	if g.sizes[s.subtree] > 0 {
		return nil
	}
	delete(g.sizes, s.subtree)
	for _, dir := range s.subtree.child(g.Name).dirs() {
		// It is busy while it holds a sandbox that a dead process left, whose own Destroy comes next.
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}
