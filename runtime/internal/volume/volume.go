// Package volume owns file systems that live in one file of the host: ext4, on a loop device. A volume bounds the bytes and
// the inodes of what is in it, and keeps all that out of the host's own directories.
//
// An open volume is in no mount table, so nothing is left to clean up after a crash. It stays alive for as long as an
// overlay uses it, and the next process to open it gets the same file system.
package volume

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Volume is an open volume. It is safe for concurrent use until Close.
type Volume struct {
	kernel *kernelFiles
	// file is the volume's on the host, and root its top directory.
	file, root *os.File
	device     string
	// errorsBefore is the count of errors that it had when it was opened.
	errorsBefore string
	// lost is set by a Sync that fails, since the kernel reports that only once.
	lost atomic.Bool
	// reserved is how many blocks Limit has last withheld, or -1.
	reserved atomic.Int64

	// closing guards closed, and is held during a Trim.
	closing sync.Mutex
	closed  bool
}

// Open mounts a volume. If the machine stopped while it was mounted, Open calls recovering first, and goes on only if that
// succeeds. Such a volume has all that was synced, but a file in it may have changed with no change of its times.
func Open(path string, recovering func() error) (_ *Volume, err error) {
	v := &Volume{}
	v.reserved.Store(-1)
	defer func() {
		if err != nil {
			err = fmt.Errorf("open the volume %s: %w", path, err)
			v.file.Close()
		}
	}()
	if v.kernel, err = openKernelFiles(); err != nil {
		return nil, err
	}
	if v.file, err = os.Open(path); err != nil {
		return nil, err
	}
	backing, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	device, fresh, err := v.kernel.attach(backing)
	if err != nil {
		return nil, err
	}
	defer device.Close()
	if v.device = device.Name(); fresh && v.needsRecovery() {
		if err := recovering(); err != nil {
			return nil, err
		}
	}
	mount, err := v.mount()
	if err != nil {
		return nil, fmt.Errorf("%w; if it is damaged, e2fsck may repair it", err)
	}
	defer mount.Close()
	v.errorsBefore = v.errorCount()
	v.root, err = os.Open(pathIn(mount, "."))
	return v, err
}

// needsRecovery reads the flag that ext4 sets in its superblock for as long as it is mounted.
func (v *Volume) needsRecovery() bool {
	const incompatibleFeatures, recoverFlag = 1024 + 0x60, 0x4
	var field [4]byte
	_, err := v.file.ReadAt(field[:], incompatibleFeatures)
	return err != nil || binary.LittleEndian.Uint32(field[:])&recoverFlag != 0
}

// mount gives freed blocks back to the host, and leaves unwritten the inode tables, which are holes and so read as zeros.
func (v *Volume) mount() (*os.File, error) {
	return mountDetached("ext4", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME,
		"source="+pathIn(v.kernel.dev, v.device), "discard", "noinit_itable", "errors=remount-ro")
}

// Path names a file at the top of the volume, for this process alone.
func (v *Volume) Path(name string) string { return pathIn(v.root, name) }

// MountAt also mounts the volume on a directory, as it must be to become a layer of an overlay.
func (v *Volume) MountAt(dir string) error {
	mount, err := v.mount()
	if err != nil {
		return err
	}
	defer mount.Close()
	return os.NewSyscallError("move_mount", unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// Sync makes all that has been written durable.
func (v *Volume) Sync() error {
	if err := unix.Syncfs(int(v.root.Fd())); err != nil {
		v.lost.Store(true)
		return fmt.Errorf("write the files to the host's disk: %w", err)
	}
	return nil
}

// Usage is how full a volume is.
type Usage struct {
	Bytes, Inodes, MaxInodes int64
	// Unwritten is how much of Bytes has no room on the host's disk yet.
	Unwritten int64
	// held is what its file takes on the host's disk.
	held int64
}

// Usage does not wait for the disk.
func (v *Volume) Usage() (Usage, error) {
	var fs unix.Statfs_t
	var host unix.Stat_t
	text, readErr := os.ReadFile(v.setting("delayed_allocation_blocks"))
	delayed, parseErr := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	err := errors.Join(cmp.Or(readErr, parseErr), unix.Fstatfs(int(v.root.Fd()), &fs), unix.Fstat(int(v.file.Fd()), &host))
	used, held := int64(fs.Blocks-fs.Bfree)*blockBytes, host.Blocks*512
	// The difference counts what fallocate has promised, but freed blocks that the host still holds hide as much from it.
	unwritten := max(used-held, delayed*blockBytes)
	return Usage{Bytes: used, Inodes: int64(fs.Files - fs.Ffree), MaxInodes: int64(fs.Files), Unwritten: unwritten, held: held}, err
}

// Limit makes a write fail with ENOSPC, for root too, once the volume holds this many bytes. It lasts while the volume is
// mounted, and may be below what it holds already.
func (v *Volume) Limit(bytes int64) error {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(v.root.Fd()), &fs); err != nil {
		return err
	}
	// ext4 takes the blocks that it needs to finish a write from the withheld ones, so there are always some.
	const leastReserved = 256
	reserved := max(int64(fs.Blocks)-max(bytes, 0)/blockBytes, leastReserved)
	if v.reserved.Load() == reserved {
		return nil
	}
	if err := os.WriteFile(v.setting("reserved_clusters"), strconv.AppendInt(nil, reserved, 10), 0); err != nil {
		return fmt.Errorf("limit a volume: %w", err)
	}
	v.reserved.Store(reserved)
	return nil
}

func (v *Volume) setting(name string) string {
	return pathIn(v.kernel.sys, "fs/ext4/"+v.device+"/"+name)
}

func (v *Volume) errorCount() string {
	count, _ := os.ReadFile(v.setting("errors_count")) // Without it, no error is reported.
	return string(count)
}

// Failed reports whether the host is known to have failed a write. The volume may then show data that it does not have on
// the disk, and is read-only if the write was to its journal. That lasts until all its users have closed it.
func (v *Volume) Failed() bool { return v.lost.Load() || v.errorCount() != v.errorsBefore }

// ReadOnly does not wait for a user to notice, as Failed does. It may wait for the disk.
func (v *Volume) ReadOnly() bool {
	err := unix.Fremovexattr(int(v.root.Fd()), "trusted.none")
	return errors.Is(err, unix.EROFS) || errors.Is(err, unix.EIO)
}

// Close lets go of the volume. Its last user's Close unmounts it, which writes what is unsynced.
func (v *Volume) Close() error {
	v.closing.Lock()
	defer v.closing.Unlock()
	v.closed = true
	return errors.Join(v.root.Close(), v.file.Close())
}

// Check reports why this machine cannot make volumes, as far as that shows without making one.
func Check() error {
	_, err := formatter()
	return err
}
