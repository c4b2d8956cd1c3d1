package guest

import (
	"golang.org/x/sys/unix"
)

const (
	// slotBytes is large because each transfer has to wake the init's child, which takes as long as copying a megabyte.
	slotBytes = 2 << 20
	// WindowBytes is the size of a Window.
	WindowBytes = transfersAhead * slotBytes
)

// Window is a part of the init's standard input, which is a file that the worker has mapped. Large files move through it
// several times as fast as through the sandbox's network.
type Window struct {
	Memory []byte
	// Offset is where it begins in the file.
	Offset int
}

// window is a Window that a session uses, in slots of slotBytes. scratch is the address of as many in the sandbox.
type window struct {
	Window
	scratch argument
}

// openWindow returns nil if there is none to be had. No reply may be pending.
func (f *Files) openWindow() (*window, error) {
	if f.window != nil || f.TakeWindow == nil {
		return f.window, nil
	}
	taken, ok := f.TakeWindow()
	if f.TakeWindow = nil; !ok {
		return nil, nil
	}
	mapped, err := f.do(sys(unix.SYS_MMAP, number(0), number(slotBytes), number(unix.PROT_READ|unix.PROT_WRITE),
		number(unix.MAP_PRIVATE|unix.MAP_ANONYMOUS), number(-1), number(0)))
	if err == nil {
		f.window = &window{taken, number(mapped.value)}
	}
	return f.window, err
}

// slot returns the memory for the transfer with a number, and its place in the file.
func (w *window) slot(transfer int) ([]byte, argument) {
	at := transfer % transfersAhead * slotBytes
	return w.Memory[at : at+slotBytes], number(w.Offset + at)
}

// callsPerTransfer is how many calls toFile and fromFile return.
const callsPerTransfer = 2

// toFile writes the start of a slot to the saved descriptor.
func (w *window) toFile(transfer, size int) []call {
	_, offset := w.slot(transfer)
	return []call{sys(unix.SYS_PREAD64, number(0), w.scratch, number(size), offset), sys(callWriteAll, saved, w.scratch, number(size))}
}

// fromFile fills a slot. The result of the last call is how far.
func (w *window) fromFile(transfer, fd int) []call {
	_, offset := w.slot(transfer)
	return []call{
		sys(unix.SYS_READ, number(fd), w.scratch, number(slotBytes)).with(saveResult),
		sys(unix.SYS_PWRITE64, number(0), w.scratch, saved, offset).with(chained),
	}
}
