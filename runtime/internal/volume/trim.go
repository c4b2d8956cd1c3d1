package volume

import (
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// trimSlack is how much a volume's file may hold beside its files and their inodes. It covers the largest journal.
const trimSlack = (maxJournalMiB + 4) << 20

// fitrim is the ioctl FITRIM, and trimRange its argument.
const fitrim = 0xc0185879

type trimRange struct{ start, length, minLength uint64 }

// Trim gives the host the free blocks that it still holds, if they may be many. ext4 does that itself as it frees them, but
// drops the work for good when a write is waiting for room. Trim may take seconds, and does nothing after Close.
func (v *Volume) Trim() error {
	v.closing.Lock()
	defer v.closing.Unlock()
	// One call rules out most volumes.
	var host unix.Stat_t
	if v.closed || unix.Fstat(int(v.file.Fd()), &host) == nil && host.Blocks*512 < trimSlack {
		return nil
	}
	used, err := v.Usage()
	if err != nil || used.held-(used.Bytes-used.Unwritten)-used.Inodes*inodeBytes < trimSlack {
		return err
	}
	// ext4 skips the block groups that it has trimmed before, unless the least length is below that of the last call.
	for _, r := range []trimRange{{0, blockBytes, 2 * blockBytes}, {0, math.MaxInt64, blockBytes}} {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, v.root.Fd(), fitrim, uintptr(unsafe.Pointer(&r))); errno != 0 {
			return fmt.Errorf("trim a volume: %w", errno)
		}
	}
	return nil
}
