// Package journal keeps a file of lines that is bounded on disk and can be followed.
package journal

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	// flushDelay is how long a line may wait in memory, and so what a killed process can lose.
	flushDelay = 50 * time.Millisecond
	flushBytes = 64 << 10
)

// Journal is two files: path, and the one before it in path.1. It holds no descriptor and no buffer while it is idle.
type Journal struct {
	path string
	// limit is the size of one file.
	limit int64
	// failed hears of lines that were lost.
	failed func(error)

	mu      sync.Mutex
	pending []byte
	// generation counts rotations.
	generation int
	// begun is true once this process has written.
	begun bool
	// wake is closed at the next write, and is nil unless someone follows.
	wake   chan struct{}
	closed bool
}

// Open returns the journal at path, which keeps the newest lines, between half of maxBytes and all of it.
// Only one Journal may be open on a path.
func Open(path string, maxBytes int64, failed func(error)) *Journal {
	return &Journal{path: path, limit: maxBytes / 2, failed: failed}
}

// Append adds a line, which holds no line break.
func (j *Journal) Append(line []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed {
		return
	}
	if len(j.pending) == 0 {
		time.AfterFunc(flushDelay, j.Flush)
	}
	j.pending = append(append(j.pending, line...), '\n')
	if int64(len(j.pending)) >= min(flushBytes, j.limit/2) || j.wake != nil {
		j.flush()
	}
}

// Flush writes the lines that are waiting.
func (j *Journal) Flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flush()
}

// Close flushes, ends the followers and drops later lines.
func (j *Journal) Close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flush()
	j.closed = true
	j.notify()
}

func (j *Journal) notify() {
	if j.wake != nil {
		close(j.wake)
		j.wake = nil
	}
}

func (j *Journal) flush() {
	if len(j.pending) == 0 {
		return
	}
	if err := j.write(j.pending); err != nil {
		j.begun = false
		j.failed(fmt.Errorf("write %s: %w", j.path, err))
	}
	j.pending = nil
	j.notify()
}

func (j *Journal) write(lines []byte) error {
	if info, err := os.Stat(j.path); err == nil && info.Size() > 0 {
		if info.Size()+int64(len(lines)) > j.limit {
			if err := os.Rename(j.path, j.path+".1"); err != nil {
				return err
			}
			j.generation++
		} else if !j.begun {
			// The last line may have been cut short by a crash or a full disk. Readers skip empty lines.
			lines = append([]byte{'\n'}, lines...)
		}
	}
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	j.begun = true
	_, err = file.Write(lines)
	return errors.Join(err, file.Close())
}

// Remove deletes the files of a journal that is not open. Removing what is gone succeeds.
func Remove(path string) error {
	return errors.Join(os.RemoveAll(path+".1"), os.RemoveAll(path))
}
