package embedded

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	reserveBytes = 4 << 20
	// reserveStep keeps the reserve from costing each commit a call.
	reserveStep = 256 << 10
)

// reserve keeps disk blocks allocated beyond the file's data. New objects cannot use them, so on a full disk a failure
// can still be recorded, a grant revoked, and an actor deleted to make room.
type reserve struct {
	path      string
	allocated int64
}

// cover makes the reserve whole for a file with this much data.
func (r *reserve) cover(data int64) error {
	if data+reserveBytes <= r.allocated {
		return nil
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size := data + reserveBytes + reserveStep
	// Some file systems cannot allocate ahead, and only the lack of room is a reason to refuse a write.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	r.allocated = size
	return nil
}
