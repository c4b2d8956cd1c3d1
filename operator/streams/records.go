package streams

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// records joins the logs or the audit records of a sandbox, which lie on each worker that it has run on. A worker that
// fails is passed over, unless the sandbox is running there.
type records[Message any] struct {
	*narrowed
	open   func(ctx context.Context, worker workerv1.WorkerClient, follow bool) (grpc.ServerStreamingClient[Message], error)
	timeOf func(*Message) time.Time
}

// cursor is the next record of one worker.
type cursor[Message any] struct {
	worker string
	stream grpc.ServerStreamingClient[Message]
	next   *Message
	at     time.Time
}

func (r records[Message]) send(caller grpc.ServerStreamingServer[Message], follow bool) error {
	sent, err := r.history(caller)
	if err != nil || !follow {
		return err
	}
	var sending sync.Mutex
	group, ctx := errgroup.WithContext(caller.Context())
	for name, worker := range r.workers {
		group.Go(func() error {
			stream, err := r.open(ctx, worker, true)
			if err != nil {
				return r.fault(name, err)
			}
			// A worker starts over, and may have dropped its oldest records since.
			last, caughtUp := sent[name], false
			return r.fault(name, forward(stream, func(message *Message) error {
				if caughtUp = caughtUp || r.timeOf(message).After(last); !caughtUp {
					return nil
				}
				sending.Lock()
				defer sending.Unlock()
				return caller.Send(message)
			}))
		})
	}
	return group.Wait()
}

// history sends what is recorded, oldest first, and returns the time of the newest record of each worker.
func (r records[Message]) history(caller grpc.ServerStreamingServer[Message]) (map[string]time.Time, error) {
	var cursors []*cursor[Message]
	var opening errgroup.Group
	for name, worker := range r.workers {
		c := &cursor[Message]{worker: name}
		cursors = append(cursors, c)
		opening.Go(func() (err error) {
			if c.stream, err = r.open(caller.Context(), worker, false); err != nil {
				return r.fault(name, err)
			}
			return r.advance(c)
		})
	}
	sent := map[string]time.Time{}
	for err := opening.Wait(); ; {
		cursors = slices.DeleteFunc(cursors, func(c *cursor[Message]) bool { return c.next == nil })
		if err != nil || len(cursors) == 0 {
			return sent, err
		}
		oldest := slices.MinFunc(cursors, func(a, b *cursor[Message]) int { return a.at.Compare(b.at) })
		if oldest.at.After(sent[oldest.worker]) {
			sent[oldest.worker] = oldest.at
		}
		if err = caller.Send(oldest.next); err == nil {
			err = r.advance(oldest)
		}
	}
}

func (r records[Message]) advance(c *cursor[Message]) (err error) {
	if c.next, err = c.stream.Recv(); err == nil {
		c.at = r.timeOf(c.next)
	}
	return r.fault(c.worker, err)
}

func (r records[Message]) fault(worker string, err error) error {
	if worker != r.home || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
