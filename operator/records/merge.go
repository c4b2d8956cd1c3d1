package records

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// merge makes one stream of the records of several workers.
type merge[Message any] struct {
	Sandbox
	open   func(ctx context.Context, worker workerv1.WorkerClient, follow bool) (grpc.ServerStreamingClient[Message], error)
	timeOf func(*Message) time.Time
	send   func(*Message) error
}

// cursor is how far the records of one worker have been sent. One goroutine uses it at a time.
type cursor[Message any] struct {
	worker string
	stream grpc.ServerStreamingClient[Message]
	// next has been read and not sent. It is nil at the end of the stream.
	next   *Message
	nextAt time.Time
	// last was sent last. Records are not quite in the order of their times, so newest may be that of an earlier one.
	last   *Message
	newest time.Time
	// err is why the stream could not be opened or has broken.
	err error
}

func (m *merge[Message]) run(ctx context.Context, follow Follow) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var cursors []*cursor[Message]
	for name := range m.Workers {
		cursors = append(cursors, &cursor[Message]{worker: name})
	}
	if err := m.sendRecorded(ctx, cursors); err != nil || follow == nil {
		return err
	}
	if stopped, err := m.sendNew(ctx, cursors, follow); err != nil || !stopped {
		return err
	}
	// What was still on its way.
	return m.sendRecorded(ctx, cursors)
}

// sendRecorded sends what the workers have by now, oldest first.
func (m *merge[Message]) sendRecorded(ctx context.Context, cursors []*cursor[Message]) error {
	var opening sync.WaitGroup
	for _, c := range cursors {
		opening.Go(func() { m.reopen(ctx, c, false) })
	}
	opening.Wait()
	if err := m.verdict(cursors); err != nil {
		return err
	}
	for cursors = slices.Clone(cursors); ; {
		if cursors = slices.DeleteFunc(cursors, func(c *cursor[Message]) bool { return c.next == nil }); len(cursors) == 0 {
			return nil
		}
		oldest := slices.MinFunc(cursors, func(a, b *cursor[Message]) int { return a.nextAt.Compare(b.nextAt) })
		if err := m.sendNext(oldest); err != nil {
			return err
		}
		// To go on would leave a hole that nothing shows.
		if m.advance(oldest); oldest.err != nil {
			return WorkerError(oldest.err)
		}
	}
}

// sendNew sends records as they come, until the workers end their streams or follow returns, which stopped reports.
func (m *merge[Message]) sendNew(ctx context.Context, cursors []*cursor[Message], follow Follow) (stopped bool, err error) {
	// A worker that is gone writes nothing more.
	if cursors = slices.DeleteFunc(slices.Clone(cursors), func(c *cursor[Message]) bool { return c.worker == archiveName }); len(cursors) == 0 {
		return false, nil
	}
	errStopped := errors.New("no more records are expected")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(cmp.Or(follow(ctx), errStopped)) }()
	var sending sync.Mutex
	var reading sync.WaitGroup
	for _, c := range cursors {
		reading.Go(func() {
			for m.reopen(ctx, c, true); c.next != nil; m.advance(c) {
				sending.Lock()
				err := m.sendNext(c)
				if sending.Unlock(); err != nil {
					stop(err)
				}
			}
			if c.err != nil && c.worker == m.Current {
				stop(WorkerError(c.err))
			}
		})
	}
	reading.Wait()
	if errors.Is(context.Cause(ctx), errStopped) {
		return true, nil
	}
	return false, cmp.Or(context.Cause(ctx), m.verdict(cursors))
}

// reopen starts a worker's stream, which always begins with its oldest record, and skips what has been sent. The
// worker may have dropped the last of those since, and a later time then shows where the new ones begin.
func (m *merge[Message]) reopen(ctx context.Context, c *cursor[Message], follow bool) {
	c.next = nil
	if c.stream, c.err = m.open(ctx, m.Workers[c.worker], follow); c.err != nil {
		return
	}
	m.advance(c)
	for skipping := c.last != nil; skipping && c.next != nil && !c.nextAt.After(c.newest); m.advance(c) {
		skipping = !proto.Equal(any(c.next).(proto.Message), any(c.last).(proto.Message))
	}
}

func (m *merge[Message]) advance(c *cursor[Message]) {
	if c.next, c.err = c.stream.Recv(); c.err == nil {
		c.nextAt = m.timeOf(c.next)
	} else if errors.Is(c.err, io.EOF) {
		c.err = nil
	}
}

func (m *merge[Message]) sendNext(c *cursor[Message]) error {
	if c.last = c.next; c.nextAt.After(c.newest) {
		c.newest = c.nextAt
	}
	return m.send(c.next)
}

// verdict is an error if the current worker has failed, or if all have.
func (m *merge[Message]) verdict(cursors []*cursor[Message]) error {
	var answered bool
	var fault error = failure.New(codes.NotFound, "no worker has its records: they go when a pool's worker or a node is replaced")
	for _, c := range cursors {
		switch {
		case c.err == nil:
			answered = true
		case c.worker == m.Current:
			return WorkerError(c.err)
		case c.worker != archiveName && !failure.Is(c.err, codes.NotFound):
			fault = WorkerError(c.err)
		}
	}
	if answered {
		return nil
	}
	return fault
}

// WorkerError describes the error of a worker's stream without gRPC's words for a lost connection.
func WorkerError(err error) error {
	described := failure.From(err)
	if described.Code == codes.Unavailable {
		described.Message = "the connection to the worker has broken"
	}
	return described
}
