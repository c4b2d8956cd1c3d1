package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// lockPoll is how often a waiter tries a lock again. A blocking flock could not be cancelled.
const lockPoll = 10 * time.Millisecond

var errLocked = errors.New("locked")

// lock is a flock on a file that only the holder of the exclusive lock may unlink.
type lock struct {
	file *os.File
	once sync.Once
}

// tryLock opens path with flag and locks it in mode, unix.LOCK_SH or unix.LOCK_EX, or returns errLocked.
func tryLock(path string, flag, mode int) (*lock, error) {
	for {
		file, err := os.OpenFile(path, flag, 0o600)
		if err != nil {
			return nil, err
		}
		var stat unix.Stat_t
		if err = unix.Flock(int(file.Fd()), mode|unix.LOCK_NB); err == nil {
			err = unix.Fstat(int(file.Fd()), &stat)
		}
		if err == nil && stat.Nlink > 0 {
			return &lock{file: file}, nil
		}
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errLocked
		}
		if err != nil {
			return nil, fmt.Errorf("lock %s: %w", path, err)
		}
		// The last holder unlinked the file after it was opened here.
	}
}

// waitLock is tryLock, repeated until the lock is free or ctx ends.
func waitLock(ctx context.Context, path string, flag, mode int) (*lock, error) {
	for {
		held, err := tryLock(path, flag, mode)
		if !errors.Is(err, errLocked) {
			return held, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func (l *lock) release() {
	l.once.Do(func() {
		// Closing alone would leave the lock with any child that is between fork and exec.
		_ = unix.Flock(int(l.file.Fd()), unix.LOCK_UN)
		l.file.Close()
	})
}
