package service

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

type execStream = connect.BidiStream[servicev1.ExecRequest, workerv1.ExecResponse]

var errExecOrder = failure.New(codes.InvalidArgument, "the first request of Exec must be start, with a process, and every later one input")

func (s *service) Exec(ctx context.Context, caller *execStream) error {
	first, err := caller.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := first.GetStart()
	if start.GetProcess() == nil {
		return errExecOrder
	}
	key := ActorKey(start)
	actor, err := s.Actors.Wake(ctx, key)
	if err != nil {
		return err
	}
	start.Process.Id = workerid.Actor(actor)
	client := s.Workers()[s.WorkerOf(start.Process.Id)]
	if client == nil {
		return failure.New(codes.Unavailable, "%s is not running on a worker that can be reached", key)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	worker, err := client.Exec(ctx)
	if err != nil {
		return records.WorkerError(err)
	}
	// The headers tell the caller that the actor is awake.
	if err := caller.Send(nil); err != nil {
		return err
	}
	go func() {
		if err := relayInput(caller, worker, start.Process); err != nil {
			cancel(err)
		}
	}()
	for {
		response, err := worker.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return records.WorkerError(err)
		}
		if err := caller.Send(response); err != nil {
			return err
		}
	}
}

// relayInput returns an error only if the caller is at fault. When the worker ends the call, its Recv has the reason.
func relayInput(caller *execStream, worker workerv1.Worker_ExecClient, start *workerv1.ExecRequest_Start) error {
	for input := (&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Start_{Start: start}}); worker.Send(input) == nil; {
		request, err := caller.Receive()
		if errors.Is(err, io.EOF) {
			return worker.CloseSend()
		} else if err != nil {
			return err
		}
		if input = request.GetInput(); input == nil || input.GetStart() != nil {
			return errExecOrder
		}
	}
	return nil
}
