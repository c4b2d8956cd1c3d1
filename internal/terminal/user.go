package terminal

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// UserSize is the size of the user's terminal, or the classic one where there is none.
func UserSize() Size {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return Size{Rows: uint16(rows), Columns: uint16(columns)}
		}
	}
	return Size{Rows: 24, Columns: 80}
}

// Take reports changes of the size of the user's terminal and, with raw, hands every key to the far terminal,
// until restore is called.
func Take(raw bool, resized func(Size)) (restore func()) {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			resized(UserSize())
		}
	}()
	var before *term.State
	if raw {
		before, _ = term.MakeRaw(int(os.Stdin.Fd())) // Input that is not a terminal needs no change.
	}
	return func() {
		signal.Stop(changes)
		close(changes)
		if before != nil {
			_ = term.Restore(int(os.Stdin.Fd()), before) // Fails only once the terminal is gone.
		}
	}
}

// Attach joins the user's terminal to the far one, and returns what gives it back.
func Attach(master *os.File, interactive bool) (restore func()) {
	resize := func(size Size) { _ = Resize(master, size) } // Fails only once the far terminal is gone.
	resize(UserSize())
	if interactive {
		go func() {
			if _, err := master.ReadFrom(os.Stdin); err == nil {
				_, _ = master.Write([]byte{EndOfInput})
			}
		}()
	}
	return Take(interactive, resize)
}
