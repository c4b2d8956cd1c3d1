package workers

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	lookupTimeout = 30 * time.Second
	// firstContact bounds the wait for workers that have not been tried, before a sandbox is taken for lost.
	firstContact = 5 * time.Second
	// progressInterval is how often a healthy start is reported. One that is quicker costs no write.
	progressInterval = 500 * time.Millisecond
)

// route is the way to a sandbox at one moment.
type route struct {
	*worker
	placement Placement
	session   int
}

// find returns the way to a sandbox. Its errors are those of a worker: NOT_FOUND only if the sandbox is certain not to
// exist, and UNAVAILABLE at once for a worker that is known to be out of reach.
func (s *Set) find(ctx context.Context, id string) (route, error) {
	s.mu.Lock()
	w, placement := s.workerOf(id), s.placements[id]
	s.mu.Unlock()
	if w == nil {
		return route{}, status.Error(codes.NotFound, "the sandbox has no worker, or its worker is gone")
	}
	w.awaitContact(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.reachable {
		return route{}, status.Errorf(codes.Unavailable, "worker %s cannot be reached", w.Name)
	}
	return route{worker: w, placement: placement, session: w.session}, nil
}

// ClientOf returns the worker of a sandbox, for a streaming call.
func (s *Set) ClientOf(id string) (workerv1.WorkerClient, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.workerOf(id); w != nil {
		return w.Client, nil
	}
	return nil, status.Error(codes.NotFound, "the sandbox has no worker")
}

// Lookup asks a sandbox's worker for its status, for decisions that must not rest on a stale one. It is nil if there is none.
func (s *Set) Lookup(ctx context.Context, id string) (*workerv1.ActorStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if found, err := s.lookUpPlaced(ctx, id); found != nil || err != nil {
		return found, err
	}
	// After a restore of the store it may be on any worker, and a new leader may not have heard from that one yet.
	wait, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	_ = s.AwaitContact(wait) // Only its own worker must answer.
	return s.lookUpPlaced(ctx, id)
}

func (s *Set) lookUpPlaced(ctx context.Context, id string) (*workerv1.ActorStatus, error) {
	to, err := s.find(ctx, id)
	if status.Code(err) == codes.NotFound {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	listing, err := List(ctx, to.Client)
	if found := listing.Statuses[id]; to.placement.matches(found) {
		return found, nil
	}
	return nil, err
}

// Progress receives the status of a sandbox while it is STARTING: at once if its fetch failure changed, and otherwise seldom.
type Progress func(*workerv1.ActorStatus)

// Run boots a sandbox that has been placed. It sets the request's epoch.
func (s *Set) Run(ctx context.Context, request *workerv1.RunRequest, progress Progress) (*workerv1.ActorStatus, error) {
	return s.activate(ctx, request.GetActivation(), "", progress, func(w *worker) (*workerv1.ActorStatus, error) {
		return w.Client.Run(ctx, request)
	})
}

// Restore is Run from a snapshot.
func (s *Set) Restore(ctx context.Context, request *workerv1.RestoreRequest, progress Progress) (*workerv1.ActorStatus, error) {
	return s.activate(ctx, request.GetActivation(), request.GetSnapshot(), progress, func(w *worker) (*workerv1.ActorStatus, error) {
		return w.Client.Restore(ctx, request)
	})
}

func (s *Set) activate(ctx context.Context, activation *workerv1.Activation, snapshot string, progress Progress, call func(*worker) (*workerv1.ActorStatus, error)) (*workerv1.ActorStatus, error) {
	to, err := s.find(ctx, activation.GetId())
	if err != nil {
		return nil, status.Error(codes.Unavailable, status.Convert(err).Message())
	}
	activation.Epoch = uint64(to.placement.Epoch)
	stop := s.reportProgress(activation.GetId(), progress)
	answer, err := call(to.worker)
	if stop(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// The answer can overtake the watch. Sequence numbers compare only within a session, as the worker may have restarted.
	if to.worker.session == to.session && to.reachable && answer.GetSequence() > to.watched {
		s.record(to.worker, answer)
	}
	if snapshot != "" && answer.GetPhase() == workerv1.ActorStatus_RUNNING {
		to.snapshots.Insert(snapshot)
	}
	return answer, nil
}

// reportProgress calls progress until stop has returned.
func (s *Set) reportProgress(id string, progress Progress) (stop func()) {
	earlier, changed, answered := s.Status(id), make(chan struct{}, 1), make(chan struct{})
	s.mu.Lock()
	s.starting[id] = changed
	s.mu.Unlock()
	var reporting sync.WaitGroup
	reporting.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for last := (*workerv1.ActorStatus)(nil); ; {
			due := false
			select {
			case <-answered:
				return
			case <-ticker.C:
				due = true
			case <-changed:
			}
			latest := s.Status(id)
			news := latest != earlier && latest != last && latest.GetPhase() == workerv1.ActorStatus_STARTING
			if news && (due || !proto.Equal(latest.GetFetchFailure(), last.GetFetchFailure())) {
				last = latest
				progress(latest)
			}
		}
	})
	return func() {
		close(answered)
		reporting.Wait()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.starting, id)
	}
}

// Checkpoint takes a snapshot of a sandbox. It sets the request's grace.
func (s *Set) Checkpoint(ctx context.Context, request *workerv1.CheckpointRequest) (*workerv1.CheckpointResponse, error) {
	to, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	request.ConnectGrace = durationpb.New(to.ConnectGrace)
	taken, err := to.Client.Checkpoint(ctx, request)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		to.snapshots.Insert(request.GetSnapshot())
		s.noteUsage(request.GetId(), taken.GetUsage())
	}
	return taken, err
}

// ApplyPolicy sends a policy, with its Secret values, to the sandbox's own worker alone.
func (s *Set) ApplyPolicy(ctx context.Context, id string, policy *workerv1.Policy) (*workerv1.ApplyPolicyResponse, error) {
	to, err := s.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return to.Client.ApplyPolicy(ctx, &workerv1.ApplyPolicyRequest{Id: id, Policy: policy})
}

// Terminate succeeds only once a sandbox is certain to be gone. It runs to its end even if ctx does not.
func (s *Set) Terminate(ctx context.Context, id string) error {
	return s.terminate(ctx, &workerv1.TerminateRequest{Id: id})
}

// Purge is Terminate that also gives up the logs, for the sandbox of an object that is being deleted.
func (s *Set) Purge(ctx context.Context, id string, owner v1alpha1.Object) error {
	return s.terminate(ctx, &workerv1.TerminateRequest{Id: id, Purge: true, Owner: &workerv1.Owner{
		Namespace: owner.GetNamespace(), Kind: string(v1alpha1.KindOf(owner)), Name: owner.GetName(), Uid: string(owner.GetUID()),
	}})
}

func (s *Set) terminate(ctx context.Context, request *workerv1.TerminateRequest) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	id := request.GetId()
	to, err := s.find(ctx, id)
	s.mu.Lock()
	if s.justFound(id) && !request.GetPurge() {
		err = status.Error(codes.Aborted, "the actor has just been found running")
	}
	s.mu.Unlock()
	var done *worker
	var ended *workerv1.TerminateResponse
	if err == nil {
		if ended, err = to.Client.Terminate(ctx, request); err == nil {
			done = to.worker
		}
	}
	s.mu.Lock()
	if s.noteUsage(id, ended.GetUsage()); request.GetPurge() {
		delete(s.usage, id)
	}
	s.mu.Unlock()
	// Where only the snapshot store has failed, the sandbox is gone, and the purge below is postponed.
	if err != nil && status.Code(err) != codes.NotFound && condition.OfError("", err).Reason != v1alpha1.ReasonSnapshotStoreUnavailable {
		return fmt.Errorf("end sandbox %s: %w", id, err)
	}
	if s.Hooks.Ended(id); workerid.IsBuild(id) {
		s.Release(id)
	}
	// Its earlier workers have records of it too.
	if request.GetPurge() {
		if err := s.purgeEverywhere(ctx, request, done); err != nil {
			s.Hooks.Missed(ctx, id, err)
		}
	}
	return nil
}
