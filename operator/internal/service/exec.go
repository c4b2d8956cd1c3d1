package service

import (
	"context"
	"errors"
	"io"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/backoff"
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

// staleStatusLimit is how long an Exec is repeated while the store has an actor as running and its worker does not. An
// idle suspend is such a time, and may take this long.
const staleStatusLimit = 10 * time.Minute

var execRetry = backoff.Policy{First: 5 * time.Millisecond, Max: 250 * time.Millisecond}

func (s *service) Exec(ctx context.Context, caller *execStream) error {
	first, err := caller.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := first.GetStart()
	if start.GetProcess() == nil {
		return errExecOrder
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	worker, done, err := s.startProcess(ctx, ActorKey(start), start.Process)
	if err != nil {
		return err
	}
	defer done()
	// The headers tell the caller that the process runs.
	if err := caller.Send(nil); err != nil {
		return err
	}
	go func() {
		if err := relayInput(caller, worker); err != nil {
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

// startProcess returns the call of a process that runs. done must follow its end.
func (s *service) startProcess(ctx context.Context, key store.Key, start *workerv1.ExecRequest_Start) (_ workerv1.Worker_ExecClient, done func(), _ error) {
	for waits, deadline := execRetry.Start(), time.Now().Add(staleStatusLimit); ; {
		client, done, err := s.reach(ctx, key, start)
		if err != nil {
			return nil, nil, err
		}
		worker, err := callExec(ctx, client, start)
		if err == nil {
			return worker, done, nil
		}
		done()
		// The worker knows before the store that a sandbox has ended or is being suspended. It has run nothing.
		stale := start.Rescue == nil && (status.Code(err) == codes.NotFound || status.Code(err) == codes.FailedPrecondition)
		if !stale || time.Now().After(deadline) {
			return nil, nil, records.WorkerError(err)
		}
		select {
		case <-time.After(waits.NextBackOff()):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// callExec returns once the worker has started the process, or has refused to.
func callExec(ctx context.Context, client workerv1.WorkerClient, start *workerv1.ExecRequest_Start) (workerv1.Worker_ExecClient, error) {
	worker, err := client.Exec(ctx)
	if err != nil {
		return nil, err
	}
	_ = worker.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Start_{Start: start}}) // Recv has the cause of a failure.
	if headers, _ := worker.Header(); headers == nil {
		_, err = worker.Recv()
	}
	return worker, err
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
func relayInput(caller *execStream, worker workerv1.Worker_ExecClient) error {
	for open := true; open; {
		request, err := caller.Receive()
		if errors.Is(err, io.EOF) {
			return worker.CloseSend()
		} else if err != nil {
			return err
		}
		input := request.GetInput()
		if input == nil || input.GetStart() != nil {
			return errExecOrder
		}
		open = worker.Send(input) == nil
	}
	return nil
}
