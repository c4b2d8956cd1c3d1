package runsc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is the path of a cgroup below the top of every hierarchy.
type cgroup string

// Group is a parent cgroup for sandboxes, which exists while it has any. The scheduler weighs them as one, so that
// however many wake at once, they leave the gateway and the rest of the machine their share. One process uses a name.
type Group struct {
	Name string

	mu      sync.Mutex
	members map[*Sandbox]struct{}
	// yielding ends a Yield, and is nil outside one.
	yielding *time.Timer
}

// yieldFor is how long a Yield lasts. Another does not prolong it, so the sandboxes are never held back for long.
const yieldFor = 100 * time.Millisecond

// Yield gives the sandboxes the least weight for a moment. Each connection that a revocation closes wakes a sandbox,
// which would otherwise delay closing the next.
func (g *Group) Yield() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.yielding != nil || len(g.members) < yieldFrom {
		return
	}
	g.weigh("2", "1")
	g.yielding = time.AfterFunc(yieldFor, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.weigh("1024", "100")
		g.yielding = nil
	})
}

// yieldFrom is how many sandboxes it takes to delay a revocation noticeably.
const yieldFrom = 16

// weigh sets the weight under whichever cgroup version the machine has.
func (g *Group) weigh(v1, v2 string) {
	_ = os.WriteFile(filepath.Join(cgroupRoot, "cpu", g.Name, "cpu.shares"), []byte(v1), 0)
	_ = os.WriteFile(filepath.Join(cgroupRoot, g.Name, "cpu.weight"), []byte(v2), 0)
}

func (g *Group) join(s *Sandbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.members == nil {
		g.members = map[*Sandbox]struct{}{}
	}
	g.members[s] = struct{}{}
}

func (g *Group) leave(s *Sandbox) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.members, s); len(g.members) > 0 {
		return nil
	}
	for _, dir := range cgroup(g.Name).dirs() {
		// It is busy while it holds a sandbox that a dead process left, whose own Destroy comes next.
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// dirs returns its directories: one under cgroup v2, and one for each controller under v1.
func (c cgroup) dirs() []string {
	unified := filepath.Join(cgroupRoot, string(c))
	if _, err := os.Stat(unified); err == nil {
		return []string{unified}
	}
	if cgroupV2() {
		return nil
	}
	dirs, _ := filepath.Glob(filepath.Join(cgroupRoot, "*", string(c)))
	return dirs
}

func cgroupV2() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupRoot, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// swapLimited reports whether the kernel can limit a cgroup's swap. runsc fails if asked to where it cannot.
func swapLimited() bool {
	pattern := filepath.Join(cgroupRoot, "memory", "memory.memsw.limit_in_bytes")
	if cgroupV2() {
		pattern = filepath.Join(cgroupRoot, "*", "memory.swap.max")
	}
	found, _ := filepath.Glob(pattern)
	return len(found) > 0
}

var oomKills = regexp.MustCompile(`(?m)^oom_kill [1-9]`)

// ranOutOfMemory reports whether the kernel killed a process for exceeding the memory limit.
func (c cgroup) ranOutOfMemory() bool {
	for _, path := range []string{
		filepath.Join(cgroupRoot, string(c), "memory.events"),
		filepath.Join(cgroupRoot, "memory", string(c), "memory.oom_control"),
	} {
		if text, err := os.ReadFile(path); err == nil {
			return oomKills.Match(text)
		}
	}
	return false
}

// destroy kills the cgroup's processes and removes it. Destroying what is gone succeeds.
func (c cgroup) destroy() error {
	deadline := time.Now().Add(callDeadline)
	for dirs := c.dirs(); len(dirs) > 0; {
		var pids []int
		for _, dir := range dirs {
			pids = append(pids, readPIDs(filepath.Join(dir, "cgroup.procs"))...)
		}
		slices.Sort(pids)
		var members []*hostProcess
		for _, pid := range slices.Compact(pids) {
			members = append(members, watchProcess(pid))
		}
		if err := killAll(members, deadline); err != nil {
			return err
		}
		var busy error
		dirs = slices.DeleteFunc(dirs, func(dir string) bool {
			err := unix.Rmdir(dir)
			if err == nil || errors.Is(err, unix.ENOENT) {
				return true
			}
			busy = fmt.Errorf("remove cgroup %s: %w", dir, err)
			return false
		})
		if busy != nil {
			if time.Now().After(deadline) || !errors.Is(busy, unix.EBUSY) {
				return busy
			}
			// An exiting process leaves the list a moment before it leaves the cgroup, and nothing announces that.
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}

// killAll kills the processes that are not nil and waits for them.
func killAll(processes []*hostProcess, deadline time.Time) error {
	processes = slices.DeleteFunc(slices.Clone(processes), func(p *hostProcess) bool { return p == nil })
	for _, p := range processes {
		p.kill()
	}
	for _, p := range processes {
		select {
		case <-p.gone:
		case <-time.After(time.Until(deadline)):
			return fmt.Errorf("process %d outlived SIGKILL", p.pid)
		}
	}
	return nil
}
