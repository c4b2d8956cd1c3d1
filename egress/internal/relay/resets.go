package relay

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/halfclose"
)

const (
	// batchQuiet is how long after its last connection a batch is sent.
	batchQuiet = 10 * time.Millisecond
	// batchLimit is how long a steady stream of connections can keep a batch open.
	batchLimit = 100 * time.Millisecond
)

// Held is a second descriptor of a socket. While it is open, a Reset of the connection ends all reading and writing as
// usual, but the kernel does not tell the peer. If the process dies, the kernel does.
type Held int

// Hold must be followed by a Reset of conn and then by Resets.Send. It fails for a connection that is closed, and for
// want of descriptors, and the Reset then reaches the peer at once.
func Hold(conn net.Conn) (_ Held, ok bool) {
	tcp, ok := halfclose.Socket(conn).(*net.TCPConn)
	if !ok || tcp.SetLinger(0) != nil {
		return 0, false
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, false
	}
	var (
		second int
		dupErr error
	)
	err = raw.Control(func(fd uintptr) { second, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return Held(second), err == nil && dupErr == nil
}

func (h Held) reset() { _ = unix.Close(int(h)) }

// idle reports whether the peer has acknowledged every byte, so that the kernel has nothing to send or to retransmit.
func (h Held) idle() bool {
	queued, err := unix.IoctlGetInt(int(h), unix.SIOCOUTQ)
	return err == nil && queued == 0
}

// Resets sends the resets of a burst of revocations together, after its last one. Each reset wakes a sandbox, which would
// otherwise take the processor from the revocations that have yet to cut their origins. The zero value is ready.
type Resets struct {
	mu    sync.Mutex
	batch []Held
	// grown is when the batch last gained a connection.
	grown time.Time
}

// Send adds connections to the open batch and returns, or opens one and returns once that has been sent. So one caller
// in a burst waits for all the resets, and the others are free to go on revoking.
func (r *Resets) Send(connections []Held) {
	if !r.add(connections) {
		return
	}
	limit := time.Now().Add(batchLimit)
	r.mu.Lock()
	for {
		left := min(time.Until(r.grown.Add(batchQuiet)), time.Until(limit))
		if left <= 0 {
			break
		}
		r.mu.Unlock()
		time.Sleep(left)
		r.mu.Lock()
	}
	batch := r.batch
	r.batch = nil
	r.mu.Unlock()
	for _, h := range batch {
		h.reset()
	}
}

// add reports whether it has opened a batch.
func (r *Resets) add(connections []Held) (opened bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range connections {
		// Queued bytes must be dropped now, or they could reach the peer after the revocation has returned.
		if !h.idle() {
			h.reset()
			continue
		}
		opened = opened || len(r.batch) == 0
		r.batch, r.grown = append(r.batch, h), time.Now()
	}
	return opened
}
