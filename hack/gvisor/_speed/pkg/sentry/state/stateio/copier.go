package stateio

import (
	"io"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

const (
	// The kernel lets one thread at a time write to a file, so a larger checkpoint is left to gVisor's parallel reader.
	mostCopied = 64 << 20
	// A page that the workload waits for queues behind at most copiesQueued copies of copyBytes.
	copyBytes, copiesQueued = 1 << 20, 2
	// copyBufferBytes fits in a processor's own cache.
	copyBufferBytes = 128 << 10
)

// CopyIfSmall returns a faster reader in place of one that has not been used yet, or else that one. shmemHugePages is the host's
// setting. Where that allows huge pages, gVisor chooses each page's size through its mapping, which a write would bypass.
func CopyIfSmall(pages AsyncReader, shmemHugePages string) AsyncReader {
	var stat unix.Stat_t
	r, local := pages.(*FDReader)
	if !local || shmemHugePages != "never" && shmemHugePages != "deny" || unix.Fstat(int(r.fd), &stat) != nil || stat.Size >= mostCopied {
		return pages
	}
	r.q.Destroy()
	c := &copier{from: int(r.fd), queue: make(chan pageCopy, copiesQueued), done: make(chan Completion, copiesQueued)}
	c.running.Go(func() {
		buffer := make([]byte, copyBufferBytes)
		for next := range c.queue {
			copied, err := c.copy(next, buffer)
			c.done <- Completion{ID: next.id, N: copied, Err: err}
		}
	})
	return c
}

// copier loads pages by writing them to the memory file. gVisor reads them into a mapping of that file, where each page
// costs a fault and is first cleared.
type copier struct {
	from    int
	queue   chan pageCopy
	done    chan Completion
	running sync.WaitGroup

	mu           sync.Mutex
	destinations []int
}

// pageCopy fills ranges of the file to with the bytes at offset.
type pageCopy struct {
	id, to int
	offset int64
	ranges []memmap.FileRange
}

func (c *copier) copy(p pageCopy, buffer []byte) (copied uint64, _ error) {
	for _, r := range p.ranges {
		for r.Length() > 0 {
			n, err := unix.Pread(c.from, buffer[:min(copyBufferBytes, r.Length())], p.offset+int64(copied))
			if err == nil && n == 0 {
				err = io.ErrUnexpectedEOF
			}
			if err == nil {
				n, err = unix.Pwrite(p.to, buffer[:n], int64(r.Start))
			}
			if err == nil {
				r.Start, copied = r.Start+uint64(n), copied+uint64(n)
			} else if err != unix.EINTR {
				return copied, err
			}
		}
	}
	return copied, nil
}

func (c *copier) Close() error {
	close(c.queue)
	c.running.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, to := range c.destinations {
		unix.Close(to)
	}
	return unix.Close(c.from)
}

func (*copier) MaxReadBytes() uint64            { return copyBytes }
func (*copier) MaxRanges() int                  { return copyBytes / 4096 }
func (*copier) MaxParallel() int                { return copiesQueued }
func (*copier) NeedRegisterDestinationFD() bool { return true }

// RegisterDestinationFD duplicates fd. Its owner may close it during the load, and the number could then be another file's.
func (c *copier) RegisterDestinationFD(fd int32, _ uint64, _ []ClientFileRangeSetting) (DestinationFile, error) {
	to, err := unix.Dup(int(fd))
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.destinations = append(c.destinations, to)
	}
	return to, err
}

func (c *copier) AddRead(id int, offset int64, to DestinationFile, r memmap.FileRange, _ []byte) {
	c.AddReadv(id, offset, r.Length(), to, []memmap.FileRange{r}, nil)
}

func (c *copier) AddReadv(id int, offset int64, _ uint64, to DestinationFile, ranges []memmap.FileRange, _ []unix.Iovec) {
	c.queue <- pageCopy{id: id, to: to.(int), offset: offset, ranges: ranges}
}

func (c *copier) Wait(completed []Completion, least int) ([]Completion, error) {
	for range least {
		completed = append(completed, <-c.done)
	}
	return completed, nil
}
