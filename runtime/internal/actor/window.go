package actor

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/guest"
)

// maxWindows is how many transfers of one sandbox can have a guest.Window at once. Any other goes through the network.
const maxWindows = 8

func windowFileName(container int) string { return "sluice-windows-" + strconv.Itoa(container) }

// newWindowFile makes an init's standard input. It takes no memory until it is used, and the sandbox cannot change its size.
func newWindowFile(container int) (*os.File, error) {
	fd, err := unix.MemfdCreate(windowFileName(container), unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), windowFileName(container))
	if err = file.Truncate(maxWindows * guest.WindowBytes); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// windows says which are taken.
type windows struct {
	mu    sync.Mutex
	taken [maxWindows]bool
}

func (w *windows) set(place int, taken bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.taken[place] = taken
}

// take returns -1 if none is free.
func (w *windows) take() (place int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if place = slices.Index(w.taken[:], false); place >= 0 {
		w.taken[place] = true
	}
	return place
}

// takeWindow finds the file through gVisor, which also has it after an adoption. release is nil if there is no window.
// One whose process has stalled is not used again, since that process may yet write to it.
func (s *sandbox) takeWindow(container int) (_ guest.Window, release func(stalled bool)) {
	file, err := s.gvisor.OpenMemoryFile(windowFileName(container))
	if err != nil {
		return guest.Window{}, nil
	}
	defer file.Close()
	place := s.windows.take()
	if place < 0 {
		return guest.Window{}, nil
	}
	offset := place * guest.WindowBytes
	memory, err := unix.Mmap(int(file.Fd()), int64(offset), guest.WindowBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		s.windows.set(place, false)
		return guest.Window{}, nil
	}
	return guest.Window{Memory: memory, Offset: offset}, func(stalled bool) {
		_, _ = unix.Madvise(memory, unix.MADV_REMOVE), unix.Munmap(memory) // Neither fails for a mapping like this.
		s.windows.set(place, stalled)
	}
}
