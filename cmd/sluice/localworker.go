package main

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// startLocalWorker reads leaveRunning when the worker stops.
func (d *daemon) startLocalWorker(plan *hostPlan, extras hostExtras, leaveRunning *bool) (workerv1.WorkerClient, error) {
	w, err := d.newWorker(plan, extras, worker.Config{})
	if err != nil {
		return nil, err
	}
	socket, err := d.listenUnix(workerSocket)
	if err != nil {
		return nil, err
	}
	d.serveWorker(w, func() error {
		if *leaveRunning {
			return w.Detach()
		}
		return w.Close()
	}, socket)
	conn, err := d.globals.dialWorker()
	if err != nil {
		return nil, err
	}
	d.stops.Push(conn.Close)
	return localWorker{workerv1.NewWorkerClient(conn), w}, nil
}

// localWorker is the client of a worker in this process. Policy updates skip the socket, which would be a quarter of
// the cost of a revocation.
type localWorker struct {
	workerv1.WorkerClient
	server workerv1.WorkerServer
}

func (l localWorker) ApplyPolicy(ctx context.Context, req *workerv1.ApplyPolicyRequest, _ ...grpc.CallOption) (*workerv1.ApplyPolicyResponse, error) {
	var response *workerv1.ApplyPolicyResponse
	done := make(chan error, 1)
	go func() {
		var err error
		response, err = l.server.ApplyPolicy(ctx, req)
		done <- err
	}()
	select {
	case err := <-done:
		return response, err
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}
