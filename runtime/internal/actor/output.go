package actor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/runsc"
)

// Output is a piece of what a container wrote. Data is valid only during the call that delivers it.
type Output struct {
	Container string
	Stderr    bool
	Data      []byte
}

const (
	// fifoBytes is how much a container can write while nobody reads.
	fifoBytes = 1 << 20
	readBytes = 32 << 10
	// readLimit is enough for every stream of a sandbox at the rate at which output is stored.
	readLimit = 6 * time.Second
	tailBytes = 512
	tailLines = 5
)

// streams are the containers' standard streams. They need no lock: the sandbox's owner opens them, starts the relays and
// drains them, in that order, and each relay has a stream to itself.
type streams struct {
	containers []*container
	// given are the sandbox's ends and read are ours, by container.
	given, read []runsc.Stdio
	// ended is closed once nothing more is waited for.
	ended  chan struct{}
	relays sync.WaitGroup
	// drain delivers the output that has been written so far, and no more. It can be repeated.
	drain func() error
}

// openStreams opens the streams in a sandbox's directory, and makes them if they are not there.
func openStreams(dir *sandboxDir, containers []*container, stdin bool) (_ *streams, err error) {
	n := len(containers)
	s := &streams{containers: containers, given: make([]runsc.Stdio, n), read: make([]runsc.Stdio, n), ended: make(chan struct{})}
	s.drain = sync.OnceValue(s.close)
	for i, c := range containers {
		given, read, path := &s.given[i], &s.read[i], dir.runtime("output-"+strconv.Itoa(i))
		if given.Out, read.Out, err = openFIFO(path + ".out"); err == nil {
			given.Err, read.Err, err = openFIFO(path + ".err")
		}
		if err == nil && i == 0 && stdin {
			given.In, read.In, err = os.Pipe()
		} else if err == nil && c.Init != nil {
			given.In, err = newWindowFile(i)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("open the containers' streams: %w", err), s.drain())
		}
	}
	return s, nil
}

// openFIFO makes one output stream. With a regular file, a restored process would write at its old offset. The
// sandbox's end is open for reading too, so that the workload is not killed for writing while our end is closed.
func openFIFO(path string) (given, read *os.File, err error) {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, nil, err
	}
	if given, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return nil, nil, err
	}
	// Where the kernel refuses, the default size only makes the workload wait sooner.
	_, _ = unix.FcntlInt(given.Fd(), unix.F_SETPIPE_SZ, fifoBytes)
	read, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	return given, read, err
}

// startRelays begins to deliver output. It is not called after a failed launch, when the streams hold only runsc's error message.
func (s *streams) startRelays(opts Options, terminal *os.File) {
	closeStdio(s.given)
	relay := func(c *container, from *os.File, stderr bool) {
		s.relays.Go(func() { relayUntil(outputWriter{opts.Output, c, stderr}, from, s.ended) })
	}
	for i, c := range s.containers {
		relay(c, s.read[i].Out, false)
		relay(c, s.read[i].Err, true)
	}
	if terminal != nil {
		s.relays.Go(func() {
			defer terminal.Close()
			relayUntil(outputWriter{opts.Output, s.containers[0], false}, terminal, s.ended)
		})
	}
	if stdin := s.read[0].In; stdin != nil {
		go func() {
			_, _ = io.Copy(stdin, opts.Stdin) // A container need not read its input.
			stdin.Close()
		}()
	}
}

// unread returns how full the fullest stream is, from 0 to 1.
func (s *streams) unread() (share float64) {
	for _, read := range s.read {
		for _, stream := range []*os.File{read.Out, read.Err} {
			if raw, err := stream.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { // Fails only once the stream is closed.
					if unread, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ); unread > 0 {
						size, _ := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0)
						share = max(share, float64(unread)/float64(size))
					}
				})
			}
		}
	}
	return share
}

// backedUp reports whether a stream is so nearly full that its container has to wait.
func (s *streams) backedUp() bool { return s.unread() >= 0.75 }

// awaitRead lets the relays take what a paused sandbox has written. A checkpoint would swallow it.
func (s *streams) awaitRead() {
	for deadline := time.Now().Add(readLimit); s.unread() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func (s *streams) close() error {
	close(s.ended)
	s.relays.Wait()
	closeStdio(s.given)
	closeStdio(s.read)
	return nil
}

// outputWriter is where one stream of a container goes.
type outputWriter struct {
	deliver   func(Output)
	container *container
	stderr    bool
}

func (o outputWriter) Write(data []byte) (int, error) {
	if o.deliver != nil {
		o.deliver(Output{Container: o.container.Name, Stderr: o.stderr, Data: data})
	}
	return o.container.tail.Write(data)
}

func closeStdio(all []runsc.Stdio) {
	for _, stdio := range all {
		// Closing a file that is nil or closed does nothing.
		stdio.In.Close()
		stdio.Out.Close()
		stdio.Err.Close()
	}
}

// tail is the end of some output, for a message.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data[max(0, len(data)-tailBytes):]...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := bytes.Split(bytes.TrimSpace(t.text), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-tailLines):], []byte("\n")))
}
