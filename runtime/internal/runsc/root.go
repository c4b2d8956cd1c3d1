package runsc

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// CanReplaceRoot reports whether the build is one whose gofer is known to open its root no earlier than the restore.
func (b *Binary) CanReplaceRoot() bool {
	build, err := b.Build()
	return err == nil && build.Version == pinnedVersion
}

// ReplaceRoot gives a sandbox from Create another root file system, which is mounted at root and has the same mount points.
// Start carries that out.
func (s *Sandbox) ReplaceRoot(root string) { s.empty.nextRoot = root }

// errRootNotMoved is the sandbox's fault, and says nothing about the checkpoint.
var errRootNotMoved = errors.New("give the gofer its root")

// whileRootMoves calls load while the gofer gets its next root, if it has one. pivot_root visits every thread of the machine, so
// it is slow beside many sandboxes. The gofer is stopped meanwhile, so that the sentry waits if it asks for its files too soon.
func (s *Sandbox) whileRootMoves(load func() error) error {
	if s.empty.nextRoot == "" {
		return load()
	}
	gofer := s.gofers[0]
	if gofer == nil {
		return fmt.Errorf("%w: it has ended", errRootNotMoved)
	}
	if err := gofer.stop(s.Timeout()); err != nil {
		return fmt.Errorf("%w: stop it: %w", errRootNotMoved, err)
	}
	moved := make(chan error, 1)
	go func() {
		err := moveRoot(gofer, s.empty.nextRoot)
		if err == nil {
			err = gofer.signal(unix.SIGCONT)
		}
		if err != nil {
			s.Kill()
			err = fmt.Errorf("%w: %w", errRootNotMoved, err)
		}
		moved <- err
	}()
	err := load()
	return cmp.Or(<-moved, err)
}

// moveRoot relies on pivot_root, which moves every process that has the old root.
func moveRoot(gofer *hostProcess, root string) error {
	proc := "/proc/" + strconv.Itoa(gofer.pid)
	var files []*os.File
	for _, path := range []string{"/proc/self/ns/mnt", proc + "/ns/mnt", proc + "/root"} {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	points, err := mountPointsOf(proc)
	if err != nil {
		return err
	}
	// The number was still the gofer's while its files were opened.
	if err := gofer.signal(0); err != nil {
		return fmt.Errorf("the gofer has ended: %w", err)
	}
	next, err := unix.OpenTree(unix.AT_FDCWD, root, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(next)
	done := make(chan error, 1)
	launcher() <- func() {
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(files[1].Fd()), unix.CLONE_NEWNS))
		if err == nil {
			err = pivot(int(files[2].Fd()), next, points)
		}
		done <- errors.Join(err, unix.Setns(int(files[0].Fd()), unix.CLONE_NEWNS))
	}
	return <-done
}

// mountPointsOf returns where something is mounted directly on a process's root.
func mountPointsOf(proc string) (points []string, _ error) {
	table, err := os.Open(proc + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, nil)
	root := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == "/" })
	if err != nil || root < 0 || mounts[root].FSType != "overlay" {
		return nil, errors.Join(errors.New("the gofer is not in its root"), err)
	}
	for _, m := range mounts {
		if m.Parent == mounts[root].ID {
			points = append(points, m.Mountpoint)
		}
	}
	return points, nil
}

// pivot runs in the gofer's mount namespace. It moves the mounts at points from the old root to the next, and drops the old.
func pivot(old, next int, points []string) error {
	parked := rand.Text()
	if err := errors.Join(unix.Fchdir(old), unix.Chroot(".")); err != nil {
		return err
	}
	if err := errors.Join(unix.Mkdirat(old, parked, 0o700), unix.MoveMount(next, "", old, parked, unix.MOVE_MOUNT_F_EMPTY_PATH)); err != nil {
		return err
	}
	for _, point := range points {
		target, err := unix.Openat2(next, point, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		for errors.Is(err, unix.EAGAIN) {
			// A rename or a mount anywhere has raced with a "..".
			target, err = unix.Openat2(next, point, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
		}
		if err == nil {
			err = errors.Join(unix.MoveMount(old, "."+point, target, "", unix.MOVE_MOUNT_T_EMPTY_PATH), unix.Close(target))
		}
		if err != nil {
			return fmt.Errorf("move the mount at %s: %w", point, err)
		}
	}
	if err := unix.Fchdir(next); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return unix.Unmount(".", unix.MNT_DETACH)
}
