package workerserver

import (
	"context"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/internal/unixsock"
	"github.com/sluice-dev/sluice/runtime/internal/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// With windows of a fixed size, gRPC does not follow each message with a ping to measure the socket.
const streamWindow, connWindow = 1 << 20, 16 << 20

// Local is the client of a worker in this process.
type Local struct {
	workerv1.WorkerClient
	// Authority is the state directory's.
	Authority *trust.Authority
	// TerminateAtStop is read when the process stops. Without it the sandboxes run on, for the next process to adopt.
	TerminateAtStop bool

	server workerv1.WorkerServer
	// direct are the calls that skip the socket. One may outlast its caller.
	direct sync.WaitGroup
}

// StartLocal starts the worker of one machine, on a socket in the state directory, which the caller has locked.
func (s *Server) StartLocal() (*Local, error) {
	authority, err := trust.LoadOrCreate(s.config.StateDir.Path(statedir.Authority))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.process.Defer(stop)
	go followRoots(ctx, authority)

	w, err := s.newWorker(authority, worker.Config{})
	if err != nil {
		return nil, err
	}
	path := s.config.StateDir.Path(statedir.WorkerSocket)
	socket, err := s.process.ListenUnix(path)
	if err != nil {
		return nil, err
	}
	local := &Local{Authority: authority, server: w}
	s.serve(w, func() error {
		defer local.direct.Wait()
		if local.TerminateAtStop {
			return w.Close()
		}
		return w.Detach()
	}, socket, grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connWindow))

	dial := func(ctx context.Context, _ string) (net.Conn, error) { return unixsock.Dial(ctx, path) }
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)), grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connWindow))
	if err != nil {
		return nil, err
	}
	s.process.OnStop(conn.Close)
	local.WorkerClient = workerv1.NewWorkerClient(conn)
	return local, nil
}

// followRoots has a root's retirement reach the running sandboxes, and this process's memory, even if no sandbox starts.
func followRoots(ctx context.Context, authority *trust.Authority) {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = authority.Reload() // The next start of a sandbox logs it.
		}
	}
}

// ApplyPolicy skips the socket, which would be a quarter of the cost of a revocation.
func (l *Local) ApplyPolicy(ctx context.Context, req *workerv1.ApplyPolicyRequest, _ ...grpc.CallOption) (*workerv1.ApplyPolicyResponse, error) {
	return callDirectly(ctx, &l.direct, l.server.ApplyPolicy, req)
}

// Terminate skips the socket too, for the deletion of many actors.
func (l *Local) Terminate(ctx context.Context, req *workerv1.TerminateRequest, _ ...grpc.CallOption) (*workerv1.TerminateResponse, error) {
	return callDirectly(ctx, &l.direct, l.server.Terminate, req)
}

// callDirectly acts as a call through the socket does: it begins nothing once ctx has ended, returns when ctx ends, and
// gives no response with an error.
func callDirectly[Request, Response proto.Message](
	ctx context.Context, calls *sync.WaitGroup, method func(context.Context, Request) (Response, error), req Request,
) (Response, error) {
	var response, none Response
	done := make(chan error, 1)
	if ctx.Err() == nil {
		calls.Go(func() {
			var err error
			response, err = method(ctx, req)
			done <- err
		})
	}
	select {
	case err := <-done:
		if err != nil {
			return none, err
		}
		return response, nil
	case <-ctx.Done():
		return none, status.FromContextError(ctx.Err()).Err()
	}
}
