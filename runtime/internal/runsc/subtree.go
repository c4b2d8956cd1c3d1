package runsc

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Under cgroup v2 each part of the hierarchy has one manager, and systemd undoes what others write in its part. So
// sandboxes live in a subtree that was given to this process: a delegated scope under systemd, and otherwise the cgroup
// that the process was started in, such as its container's. Under cgroup v1 the subtree is the top of what is mounted.

// subtree belongs to the process, as its own cgroup does.
var subtree struct {
	sync.Mutex
	root cgroup
	// claimed is false until the first sandbox.
	claimed bool
}

// processLeaf is the child of the subtree that holds whatever is no sandbox. A cgroup that has processes of its own
// cannot give controllers to its children.
const processLeaf = "sluice-main"

// neededControllers are those without which runsc makes no cgroup.
var neededControllers = []string{"cpu", "cpuset", "io", "memory", "pids"}

// claimSubtree returns the cgroup in which this process makes sandboxes. Under systemd, the next process that gives
// the same name in the same unit gets the same one.
func claimSubtree(name string) (cgroup, error) {
	if !cgroupV2() {
		return "", nil
	}
	subtree.Lock()
	defer subtree.Unlock()
	// Stopping the scope removes it.
	if subtree.claimed && len(subtree.root.dirs()) > 0 {
		return subtree.root, nil
	}
	root, err := cgroupOf(os.Getpid())
	if err == nil && underSystemd() {
		root, err = scopeFor(name, root).hold()
	}
	if err == nil {
		root = root.outsideLeaf()
		err = root.divide()
	}
	if err != nil {
		return "", fmt.Errorf("get a cgroup for the sandboxes: %w", err)
	}
	subtree.root, subtree.claimed = root, true
	return root, nil
}

// EnclosingCgroups returns the directories of the cgroups whose limits hold for all of this process's sandboxes together.
func EnclosingCgroups(controller string) []string {
	if !cgroupV2() {
		return []string{path.Join(cgroupRoot, controller)}
	}
	subtree.Lock()
	defer subtree.Unlock()
	dirs := []string{cgroupRoot}
	for c := string(subtree.root); c != "" && c != "."; c = path.Dir(c) {
		dirs = append(dirs, cgroup(c).file(""))
	}
	return dirs
}

// cgroupOf returns the cgroup v2 of a process.
func cgroupOf(pid int) (cgroup, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut("\n"+string(text), "\n0::/")
	name, _, _ := strings.Cut(rest, "\n")
	if c := cgroup(name); slices.Contains(c.processes(), pid) {
		return c, nil
	}
	return "", fmt.Errorf("the cgroup /%s is not below %s: mount cgroup2 there from the container's own cgroup namespace", name, cgroupRoot)
}

func (c cgroup) outsideLeaf() cgroup {
	if dir, name := path.Split(string(c)); name == processLeaf {
		return cgroup(strings.TrimSuffix(dir, "/"))
	}
	return c
}

// divide moves the cgroup's processes to its leaf, and gives its children the controllers.
func (c cgroup) divide() error {
	text, err := os.ReadFile(c.file("cgroup.controllers"))
	if err != nil {
		return err
	}
	for _, name := range neededControllers {
		if !slices.Contains(strings.Fields(string(text)), name) {
			return fmt.Errorf("%s lacks the %s controller: delegate %s to it", c.file(""), name, strings.Join(neededControllers, ", "))
		}
	}
	// A kubelet has the kernel kill a whole container when it kills one process for memory, which here would be every actor.
	// The machine's root cgroup has no such file, and the next write reports any other trouble.
	_ = c.write("memory.oom.group", "0")
	enable := "+" + strings.Join(neededControllers, " +")
	// Processes may fork or arrive meanwhile. The machine's root cgroup may keep its own, so there the first try succeeds.
	for range 100 {
		if err = c.write("cgroup.subtree_control", enable); !errors.Is(err, unix.EBUSY) {
			break
		}
		for _, pid := range c.processes() {
			if err := c.admit(pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	if errors.Is(err, unix.EROFS) {
		return fmt.Errorf("%w: run the container as a privileged one", err)
	}
	return err
}

// admit moves a process to the cgroup's leaf.
func (c cgroup) admit(pid int) error {
	leaf := c.child(processLeaf)
	if err := os.Mkdir(leaf.file(""), 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return leaf.write("cgroup.procs", strconv.Itoa(pid))
}
