package volume

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// mountDetached mounts a file system nowhere. It is reached through the returned file alone, and ends with its last user.
// An option is a flag, or KEY=VALUE.
func mountDetached(kind string, attributes int, options ...string) (_ *os.File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("mount %s: %w", kind, err)
		}
	}()
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	for _, option := range options {
		if key, value, valued := strings.Cut(option, "="); valued {
			err = errors.Join(err, unix.FsconfigSetString(config, key, value))
		} else {
			err = errors.Join(err, unix.FsconfigSetFlag(config, key))
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), kind), nil
}

// pathIn names a file below an open directory.
func pathIn(dir *os.File, name string) string {
	return "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) + "/" + name
}

// kernelFiles are this process's own device nodes and sysfs. A container's /dev lacks the loop devices that are made after
// it has started, and its /sys may be read-only.
type kernelFiles struct {
	dev, sys *os.File

	// mu guards loops, which names the devices that had a file with some pathEnd when they were last listed.
	mu    sync.Mutex
	loops map[string][]string
}

var kernel struct {
	sync.Mutex
	files *kernelFiles
}

func openKernelFiles() (*kernelFiles, error) {
	kernel.Lock()
	defer kernel.Unlock()
	if kernel.files != nil {
		return kernel.files, nil
	}
	dev, devErr := mountDetached("tmpfs", 0, "mode=0700")
	sys, sysErr := mountDetached("sysfs", 0)
	if err := errors.Join(devErr, sysErr); err != nil {
		dev.Close()
		sys.Close()
		return nil, err
	}
	kernel.files = &kernelFiles{dev: dev, sys: sys}
	return kernel.files, nil
}

// openDevice opens a device through a node that it makes if need be.
func (k *kernelFiles) openDevice(name string, kind, major, minor uint32) (*os.File, error) {
	path := pathIn(k.dev, name)
	if err := unix.Mknod(path, kind|0o600, int(unix.Mkdev(major, minor))); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("make the device %s: %w", name, err)
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the device %s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
