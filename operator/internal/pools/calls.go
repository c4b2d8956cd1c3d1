package pools

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/link"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// connectGrace is how long a suspend waits for requests. The routers are other processes, so the worker does the waiting.
const connectGrace = 2 * time.Second

// firstContact bounds the wait for workers that have not been tried, before a sandbox is taken for lost.
const firstContact = 5 * time.Second

// noStreams is the connection behind the calls that a Set does not route.
type noStreams struct{}

func (noStreams) Invoke(_ context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	return status.Errorf(codes.Unimplemented, "%s must be sent to one worker", method)
}

func (n noStreams) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, n.Invoke(ctx, method, nil, nil)
}

// route is the way to a sandbox at one moment.
type route struct {
	*worker
	home    Home
	session int
}

// find returns the way to a sandbox. It is NOT_FOUND only if the sandbox is certain not to exist, and UNAVAILABLE at
// once for a worker that is known to be out of reach.
func (s *Set) find(ctx context.Context, id string) (route, error) {
	s.mu.Lock()
	home := s.homes[id]
	w := s.workers[home.WorkerUID]
	s.mu.Unlock()
	if w == nil {
		return route{}, status.Error(codes.NotFound, "the sandbox has no worker, or its worker is gone")
	}
	select {
	case <-w.tried:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.reachable {
		return route{}, status.Errorf(codes.Unavailable, "worker %s cannot be reached", w.Name)
	}
	return route{worker: w, home: home, session: w.session}, nil
}

// Lookup asks a sandbox's worker for its status, which is nil if there is none.
func (s *Set) Lookup(ctx context.Context, id string) (*workerv1.ActorStatus, error) {
	if found, err := s.lookUpAtHome(ctx, id); found != nil || err != nil {
		return found, err
	}
	// After a restore of the store it may be on any worker, and a new leader may not have heard from that one yet.
	s.mu.Lock()
	workers := slices.Collect(maps.Values(s.workers))
	s.mu.Unlock()
	wait, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	for _, w := range workers {
		select {
		case <-w.tried:
		case <-wait.Done():
		}
	}
	return s.lookUpAtHome(ctx, id)
}

func (s *Set) lookUpAtHome(ctx context.Context, id string) (*workerv1.ActorStatus, error) {
	to, err := s.find(ctx, id)
	if status.Code(err) == codes.NotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, listing, err := link.List(ctx, to.Client)
	if found := listing.Statuses[id]; found.GetEpoch() == uint64(to.home.Epoch) {
		return found, nil
	}
	return nil, err
}

// Run implements workerv1.WorkerClient for a sandbox that has been placed.
func (s *Set) Run(ctx context.Context, request *workerv1.RunRequest, options ...grpc.CallOption) (*workerv1.ActorStatus, error) {
	request = proto.CloneOf(request)
	return s.activate(ctx, request.GetActivation(), "", func(w *worker) (*workerv1.ActorStatus, error) {
		return w.Client.Run(ctx, request, options...)
	})
}

// Restore implements workerv1.WorkerClient for a sandbox that has been placed.
func (s *Set) Restore(ctx context.Context, request *workerv1.RestoreRequest, options ...grpc.CallOption) (*workerv1.ActorStatus, error) {
	request = proto.CloneOf(request)
	return s.activate(ctx, request.GetActivation(), request.GetSnapshot(), func(w *worker) (*workerv1.ActorStatus, error) {
		return w.Client.Restore(ctx, request, options...)
	})
}

func (s *Set) activate(ctx context.Context, activation *workerv1.Activation, snapshot string, call func(*worker) (*workerv1.ActorStatus, error)) (*workerv1.ActorStatus, error) {
	to, err := s.find(ctx, activation.GetId())
	if err != nil {
		return nil, status.Error(codes.Unavailable, status.Convert(err).Message())
	}
	activation.Epoch = uint64(to.home.Epoch)
	answer, err := call(to.worker)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The answer can overtake the watch.
	if to.worker.session == to.session && to.reachable && answer.GetSequence() > to.watched {
		s.take(to.worker, answer)
	}
	if snapshot != "" && answer.GetPhase() == workerv1.ActorStatus_RUNNING {
		to.snapshots.Insert(snapshot)
	}
	// Only the hook's statuses are in the merged order.
	answer = proto.CloneOf(answer)
	answer.Sequence = 0
	return answer, nil
}

// Checkpoint implements workerv1.WorkerClient.
func (s *Set) Checkpoint(ctx context.Context, request *workerv1.CheckpointRequest, options ...grpc.CallOption) (*workerv1.CheckpointResponse, error) {
	to, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	request = proto.CloneOf(request)
	request.ConnectGrace = durationpb.New(connectGrace)
	taken, err := to.Client.Checkpoint(ctx, request, options...)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		to.snapshots.Insert(request.GetSnapshot())
	}
	return taken, err
}

// ApplyPolicy implements workerv1.WorkerClient. The Secret values in it reach the sandbox's own worker alone.
func (s *Set) ApplyPolicy(ctx context.Context, request *workerv1.ApplyPolicyRequest, options ...grpc.CallOption) (*workerv1.ApplyPolicyResponse, error) {
	to, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return to.Client.ApplyPolicy(ctx, request, options...)
}

// Terminate implements workerv1.WorkerClient. It succeeds only once the sandbox is certain to be gone.
func (s *Set) Terminate(ctx context.Context, request *workerv1.TerminateRequest, options ...grpc.CallOption) (*workerv1.TerminateResponse, error) {
	to, err := s.find(ctx, request.GetId())
	s.mu.Lock()
	found := s.found(request.GetId())
	s.mu.Unlock()
	if found && !request.GetPurge() {
		return nil, status.Error(codes.Aborted, "the actor has just been found running")
	}
	if err == nil {
		_, err = to.Client.Terminate(ctx, request, options...)
	}
	// Where only the snapshot store has failed, the sandbox is gone, and the purge below is postponed.
	if err != nil && status.Code(err) != codes.NotFound && condition.OfError("", err).Reason != v1alpha1.ReasonSnapshotStoreUnavailable {
		return nil, err
	}
	if workerid.IsBuild(request.GetId()) {
		s.Release(request.GetId())
	}
	if request.GetPurge() {
		// Its earlier workers have records of it too.
		if err := s.Purge(ctx, request); err != nil {
			s.mu.Lock()
			missed := s.hooks.Missed
			s.mu.Unlock()
			missed(ctx, request.GetId(), err)
		}
	}
	return &workerv1.TerminateResponse{}, nil
}
