package main

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

var errJobEnded = errors.New("the job has ended")

// followRecords shows the records that open streams. A worker follows them until they are purged, so for a job this
// stops following at the job's end, and then reads what was still on its way.
func followRecords[Message any, P interface {
	*Message
	proto.Message
}](ctx context.Context, g *globals, t target, follow bool,
	open func(ctx context.Context, follow bool) (grpc.ServerStreamingClient[Message], error), each func(*Message) error,
) error {
	read := func(ctx context.Context, follow bool, each func(*Message) error) error {
		stream, err := open(ctx, follow)
		if err != nil {
			return workerError(err)
		}
		return receive(stream, each)
	}
	if !follow || t.kind != v1alpha1.KindAgentSandbox {
		return read(ctx, follow, each)
	}
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		end(g.control().Watch(running, t.kind, g.namespace, t.name, func(event control.Event) error {
			if event.Deleted || event.Object.(*v1alpha1.AgentSandbox).Finished() {
				return errJobEnded
			}
			return nil
		}))
	}()
	var last P
	err := read(running, true, func(message *Message) error {
		last = message
		return each(message)
	})
	if !errors.Is(context.Cause(running), errJobEnded) {
		return err
	}
	// If the last one shown has been rotated away, all that are left are newer.
	var rest []*Message
	err = read(ctx, false, func(message *Message) error {
		if rest = append(rest, message); last != nil && proto.Equal(P(message), last) {
			rest, last = nil, nil
		}
		return nil
	})
	for _, message := range rest {
		err = errors.Join(err, each(message))
	}
	return err
}
