package runsc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// runsc switches on every controller in every cgroup from the top of the hierarchy down to a sandbox's. So it is started
// in a mount namespace in which the top is the subtree that the sandbox may change.

// startWithin starts runsc so that it sees no cgroup outside root.
func startWithin(root cgroup, cmd *exec.Cmd) error {
	if root == "" {
		return cmd.Start()
	}
	done := make(chan error, 1)
	launcher() <- func() { done <- startInNamespace(root, cmd) }
	return <-done
}

// launcher runs functions on a thread of its own, since a thread that has changed its mount namespace can serve no other
// goroutine. The thread never ends, which would signal the processes that it started.
var launcher = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go serveLaunches(jobs, make(chan struct{}))
	return jobs
})

func serveLaunches(jobs <-chan func(), locked chan<- struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows the main thread's namespace to all the others, so it is held only until another is found.
		found := make(chan struct{})
		go serveLaunches(jobs, found)
		<-found
		runtime.UnlockOSThread()
		return
	}
	close(locked)
	for job := range jobs {
		job()
	}
}

func startInNamespace(root cgroup, cmd *exec.Cmd) (err error) {
	// runsc takes whichever comes first, and a network plugin may have mounted the hierarchy too.
	hierarchies, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if err != nil {
		return err
	}
	home, err := os.Open("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNS)) }()
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep mounts from reaching the machine: %w", err)
	}
	if err := unix.Mount(root.file(""), cgroupRoot, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount the cgroup %s: %w", root.file(""), err)
	}
	for _, other := range hierarchies {
		if other.Mountpoint == cgroupRoot {
			continue
		}
		if err := unix.Mount(cgroupRoot, other.Mountpoint, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("hide the cgroups at %s: %w", other.Mountpoint, err)
		}
	}
	return cmd.Start()
}
