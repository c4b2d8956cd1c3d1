package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The numbers of /dev/loop-control.
const miscMajor, loopControlMinor = 10, 237

// detachTimeout is how long a loop device may take to let go of its file.
const detachTimeout = time.Minute

// attach returns the loop device of a file, and whether it is a new one. A device lets go of its file once it is neither
// open nor mounted.
//
// Mounting one file through two devices would destroy it. A device keeps the open file that it was given, and with that
// the file's lock, so whoever gets the lock knows that there is no device.
func (k *kernelFiles) attach(file *os.File) (device *os.File, fresh bool, err error) {
	for deadline := time.Now().Add(detachTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		switch err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			device, err = k.newLoop(file)
			return device, true, err
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, false, fmt.Errorf("lock: %w", err)
		}
		if device, err = k.findLoop(file); device != nil || err != nil {
			return device, false, err
		}
	}
	return nil, false, errors.New("another process has it locked")
}

func (k *kernelFiles) newLoop(file *os.File) (*os.File, error) {
	control, err := k.openDevice("loop-control", unix.S_IFCHR, miscMajor, loopControlMinor)
	if err != nil {
		return nil, fmt.Errorf("%w: load the kernel's module `loop`, and run a container as a privileged one", err)
	}
	defer control.Close()
	// Direct I/O keeps the host from caching each page twice. The kernel does without it where the file cannot have it.
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: blockBytes, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	// Without the lock, this process's callers would all be offered the same free device.
	k.mu.Lock()
	defer k.mu.Unlock()
	for deadline := time.Now().Add(detachTimeout); ; time.Sleep(time.Millisecond) {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("find a free loop device: %w", err)
		}
		device, err := k.openLoop("loop" + strconv.Itoa(number))
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			device.Close()
		}
		// Another process may have taken the device first.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) || time.Now().After(deadline) {
			return nil, fmt.Errorf("set up a loop device: %w", err)
		}
	}
}

func (k *kernelFiles) openLoop(name string) (*os.File, error) {
	var major, minor uint32
	numbers, err := os.ReadFile(pathIn(k.sys, "block/"+name+"/dev"))
	if err == nil {
		_, err = fmt.Sscanf(string(numbers), "%d:%d", &major, &minor)
	}
	if err != nil {
		return nil, err
	}
	return k.openDevice(name, unix.S_IFBLK, major, minor)
}

// findLoop returns nil if no device has the file. It opens only the devices whose file's path ends in the same way.
func (k *kernelFiles) findLoop(file *os.File) (*os.File, error) {
	var wanted unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &wanted); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// One listing serves all the volumes that a new process finds in use.
	for listed := false; ; listed = true {
		for _, name := range k.loops[pathEnd(file.Name())] {
			if device, err := k.openLoop(name); err == nil {
				if info, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err == nil && info.Device == wanted.Dev && info.Inode == wanted.Ino {
					return device, nil
				}
				device.Close()
			}
		}
		if listed {
			return nil, nil
		}
		if err := k.listLoops(); err != nil {
			return nil, err
		}
	}
}

// pathEnd is the part of a path that is the same in every mount namespace.
func pathEnd(path string) string {
	return filepath.Join(filepath.Base(filepath.Dir(path)), filepath.Base(path))
}

// listLoops needs the lock.
func (k *kernelFiles) listLoops() error {
	devices, err := os.ReadDir(pathIn(k.sys, "block"))
	k.loops = map[string][]string{}
	for _, device := range devices {
		// Other devices have no such file.
		if backing, err := os.ReadFile(pathIn(k.sys, "block/"+device.Name()+"/loop/backing_file")); err == nil {
			end := pathEnd(strings.TrimSuffix(string(backing), "\n"))
			k.loops[end] = append(k.loops[end], device.Name())
		}
	}
	return err
}
