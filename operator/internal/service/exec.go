package service

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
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
	client, done, err := s.reach(ctx, ActorKey(start), start.Process)
	if err != nil {
		return err
	}
	defer done()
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

// reach wakes an actor, or begins a rescue if it has failed, and makes start name the sandbox. done ends that rescue.
func (s *service) reach(ctx context.Context, key store.Key, start *workerv1.ExecRequest_Start) (_ workerv1.WorkerClient, done func(), _ error) {
	// The caller's own would boot whatever it names, on any actor's files.
	start.Rescue = nil
	for {
		actor, unready := s.Actors.Wake(ctx, key)
		if unready == nil {
			start.Id = workerid.Actor(actor)
			if client := s.Workers()[s.WorkerOf(start.Id)]; client != nil {
				return client, func() {}, nil
			}
			return nil, nil, failure.New(codes.Unavailable, "%s is not running on a worker that can be reached", key)
		}
		if ctx.Err() != nil {
			return nil, nil, unready
		}
		switch rescue, err := s.Actors.Controller.BeginRescue(ctx, key); {
		case err != nil:
			return nil, nil, err
		case rescue != nil:
			start.Id, start.Rescue = rescue.Boot.GetActivation().GetId(), rescue.Boot
			return rescue.Worker, rescue.End, nil
		case actor == nil || actor.Status.Phase != v1alpha1.ActorFailed || s.Store.Get(key) == v1alpha1.Object(actor):
			return nil, nil, unready
		}
		// It has begun to start again since it was seen to have failed.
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
