package runsc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is the path of a cgroup below the top of every hierarchy.
type cgroup string

func (c cgroup) child(name string) cgroup { return cgroup(filepath.Join(string(c), name)) }

// file is the path of one of its files under cgroup v2.
func (c cgroup) file(name string) string { return filepath.Join(cgroupRoot, string(c), name) }

func (c cgroup) write(name, value string) error { return os.WriteFile(c.file(name), []byte(value), 0) }

// dirs returns its directories: one under cgroup v2, and one for each controller under v1.
func (c cgroup) dirs() []string {
	unified := c.file("")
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

// limitCPU puts a spec's quota, if it has one, in force.
func (c cgroup) limitCPU(spec specs.Spec) error {
	r := spec.Linux.Resources
	if r == nil || r.CPU == nil || r.CPU.Quota == nil || r.CPU.Period == nil {
		return nil
	}
	write := func(name, value string) error { return os.WriteFile(c.cpuFile(name), []byte(value), 0) }
	quota, period := strconv.FormatInt(*r.CPU.Quota, 10), strconv.FormatUint(*r.CPU.Period, 10)
	if cgroupV2() {
		return write("cpu.max", quota+" "+period)
	}
	return errors.Join(write("cpu.cfs_period_us", period), write("cpu.cfs_quota_us", quota))
}

// normalWeight is the default under cgroup v1 and v2.
var normalWeight = weight{"1024", "100"}

type weight struct{ v1, v2 string }

// weigh sets the weight under whichever cgroup version the machine has. Nothing but speed depends on it.
func (c cgroup) weigh(w weight) {
	if os.WriteFile(c.cpuFile("cpu.shares"), []byte(w.v1), 0) != nil {
		_ = os.WriteFile(c.cpuFile("cpu.weight"), []byte(w.v2), 0)
	}
}

// clearIdle is for the sandboxes that an upgrade adopts. Earlier releases made their group idle during a policy change, or
// before Linux 5.15 gave it the least weight, and left it so if they stopped then.
func (c cgroup) clearIdle() {
	if os.WriteFile(c.cpuFile("cpu.idle"), []byte("0"), 0) != nil {
		c.weigh(normalWeight)
	}
}

func (c cgroup) cpuFile(name string) string {
	if cgroupV2() {
		return c.file(name)
	}
	return filepath.Join(cgroupRoot, "cpu", string(c), name)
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

// processes lists the cgroup's members.
func (c cgroup) processes() (pids []int) {
	for _, dir := range c.dirs() {
		pids = append(pids, readPIDs(filepath.Join(dir, "cgroup.procs"))...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// destroy kills the cgroup's processes and removes it. Destroying what is gone succeeds.
func (c cgroup) destroy() error {
	deadline := time.Now().Add(DefaultTimeout)
	for dirs := c.dirs(); len(dirs) > 0; {
		var members []*hostProcess
		for _, pid := range c.processes() {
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

// ExpectStart makes a start that follows within milliseconds quicker. Under cgroup v1, the first move of a process in
// a while waits about 10 ms for the kernel's readers, and later ones do not. This spends that wait in the background,
// by moving the calling process to where it already is.
func ExpectStart() {
	go func() {
		own, _ := os.ReadFile("/proc/self/cgroup")
		_, rest, found := strings.Cut(string(own), ":freezer:")
		path, _, _ := strings.Cut(rest, "\n")
		members := filepath.Join(cgroupRoot, "freezer", path, "cgroup.procs")
		// In a cgroup namespace the path may name another cgroup.
		if found && slices.Contains(readPIDs(members), os.Getpid()) {
			_ = os.WriteFile(members, []byte("0"), 0) // Nothing but speed depends on it.
		}
	}()
}
