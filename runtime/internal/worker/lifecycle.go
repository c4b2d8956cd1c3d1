package worker

import (
	"context"
	"errors"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// Run implements workerv1.WorkerServer.
func (w *Worker) Run(ctx context.Context, req *workerv1.RunRequest) (*workerv1.ActorStatus, error) {
	workload, err := w.workloadOf(req)
	if err != nil {
		return nil, invalid(err)
	}
	return w.activate(req.GetActivation(), "run", nil, func(a *actor.Actor) error { return a.Run(ctx, workload) })
}

// Restore implements workerv1.WorkerServer.
func (w *Worker) Restore(ctx context.Context, req *workerv1.RestoreRequest) (*workerv1.ActorStatus, error) {
	if err := snapshot.ValidateName(req.GetSnapshot()); err != nil {
		return nil, invalid(err)
	}
	return w.activate(req.GetActivation(), "restore", req, func(a *actor.Actor) error {
		return a.Restore(ctx, req.GetSnapshot())
	})
}

// activate carries out a Restore, or a Run, for which restore is nil.
func (w *Worker) activate(req *workerv1.Activation, operation string, restore *workerv1.RestoreRequest, start func(*actor.Actor) error) (*workerv1.ActorStatus, error) {
	opts, err := optionsOf(req)
	if err != nil {
		return nil, invalid(err)
	}
	records, release := w.records.acquire(req.GetId())
	e := &entry{id: req.GetId(), idleTimeout: opts.Tenancy.IdleTimeout, release: release, gone: make(chan struct{})}
	opts.CurrentRunsc, opts.KeepUnready = restore.GetGolden(), restore.GetKeepUnready()
	opts.Audit, opts.Output = records.audit.Add, records.addOutput
	opts.Failing = func(failure *actor.FetchFailure) {
		w.update(e, func(s *workerv1.ActorStatus) {
			if !s.GetUnready() {
				s.FetchFailure = fetchFailureOf(failure)
			}
		})
	}
	opts.Started = func(*os.File) {
		w.update(e, func(s *workerv1.ActorStatus) { s.Message = "waiting for the containers to be ready" })
	}
	e.actor = w.host.NewActor(opts)
	if err := w.admit(e, opts.Policy.Version(), req.GetEpoch()); err != nil {
		release()
		return nil, err
	}
	w.records.ownAuditLog(e.actor, req.GetKind())
	defer w.rescues.exclude(e.id)()

	begun := time.Now()
	err = start(e.actor)
	w.metrics.observe(operation, begun, err)
	if err != nil {
		final := w.recordEnd(e)
		if boot, required := errors.AsType[*actor.BootRequired](err); required {
			return nil, bootRequired(boot)
		}
		switch failure, failed := errors.AsType[*actor.Failure](err); {
		case !failed:
			return nil, rpcError(err, codes.Internal)
		case failure.Transient:
			return nil, storeError(codes.Unavailable, failure.Message)
		}
		return final, nil
	}
	timing := e.actor.Timing()
	w.metrics.observeSteps(operation, timing)
	why := e.actor.Unready()
	running := w.update(e, func(s *workerv1.ActorStatus) {
		s.Phase, s.Timing, s.TrustedRoot = workerv1.ActorStatus_RUNNING, timingOf(timing), string(e.actor.TrustedRoot())
		s.Files = filesOf(e.actor.Files())
		withReadiness(s, why)
	})
	go w.tend(e)
	return running, nil
}

func (w *Worker) admit(e *entry, policyVersion, epoch uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return status.Error(codes.Unavailable, "the worker is shutting down")
	}
	if err := refuseKept(w.entries[e.id], codes.AlreadyExists); err != nil {
		return err
	}
	if old := w.entries[e.id]; old != nil && old.status.GetPhase() != workerv1.ActorStatus_FAILED {
		return status.Errorf(codes.AlreadyExists, "actor %q is already starting or running", e.id)
	}
	if err := w.checkRoom(); err != nil {
		return err
	}
	w.entries[e.id] = e
	w.publish(e, &workerv1.ActorStatus{
		Id: e.id, Phase: workerv1.ActorStatus_STARTING, Message: "preparing the sandbox", PolicyVersion: policyVersion, Epoch: epoch,
	})
	return nil
}

// tend keeps the status of a running actor current until the actor is done.
func (w *Worker) tend(e *entry) {
	defer w.recordEnd(e)
	go w.followReadiness(e)
	go w.backUp(e)
	var ticks <-chan time.Time
	timeout := e.idleTimeout
	if timeout > 0 {
		ticker := time.NewTicker(min(max(timeout/10, 50*time.Millisecond), 5*time.Second))
		defer ticker.Stop()
		ticks = ticker.C
	}
	untilLimitsCheck := newLimitsTurn()
	limits := time.NewTimer(untilLimitsCheck())
	defer limits.Stop()
	usage := time.NewTicker(usageInterval)
	defer usage.Stop()
	for {
		select {
		case <-e.actor.Done():
			return
		case <-limits.C:
			w.checkLimits(e)
			limits.Reset(untilLimitsCheck())
		case <-usage.C:
			used := usageOf(e.actor)
			w.update(e, func(s *workerv1.ActorStatus) { s.Usage = used })
		case <-ticks:
			idle := e.actor.Idle(timeout)
			w.update(e, func(s *workerv1.ActorStatus) { s.Idle = idle })
		}
	}
}

// recordEnd records the end of an actor that is done.
func (w *Worker) recordEnd(e *entry) *workerv1.ActorStatus {
	defer close(e.gone)
	e.release()
	failure := e.actor.Outcome()
	if failure == nil {
		// An actor that could not be torn down stays known, so that Terminate can try again.
		err := e.actor.Terminate()
		if err == nil {
			w.forget(e)
			return nil
		}
		failure = &actor.Failure{Reason: actor.SandboxFailed, Message: err.Error()}
	}
	crash.At(crash.TornDown)
	if e.actor.IsJob() && failure.ExitCode != nil {
		// The message quotes the job's last output, which may be a prompt or an answer.
		w.log.Info("job ended", "actor", e.id, "code", *failure.ExitCode)
	} else {
		w.log.Warn("actor failed", "actor", e.id, "reason", failure.Reason, "message", failure.Message)
	}
	return w.update(e, func(s *workerv1.ActorStatus) {
		s.Phase, s.Idle, s.Unready = workerv1.ActorStatus_FAILED, false, false
		s.Reason, s.Message, s.FetchFailure = string(failure.Reason), failure.Message, fetchFailureOf(failure.Fetch)
		s.SnapshotUnusable, s.Usage = failure.SnapshotUnusable, usageOf(e.actor)
		s.LimitReached = limitReachedOf(failure.Limit)
		if failure.ExitCode != nil {
			s.ExitCode = new(int32(*failure.ExitCode))
		}
	})
}

// Checkpoint implements workerv1.WorkerServer.
func (w *Worker) Checkpoint(ctx context.Context, req *workerv1.CheckpointRequest) (*workerv1.CheckpointResponse, error) {
	if err := snapshot.ValidateName(req.GetSnapshot()); err != nil {
		return nil, invalid(err)
	}
	opts := actor.CheckpointOptions{Owner: req.GetOwner()}
	switch req.GetMode() {
	case workerv1.CheckpointRequest_SUSPEND:
		opts.Grace = req.GetConnectGrace().AsDuration()
	case workerv1.CheckpointRequest_FORK:
		opts.KeepRunning = true
	case workerv1.CheckpointRequest_GOLDEN:
		opts.TestRestore = true
	default:
		return nil, invalid(errors.New("mode is one of SUSPEND, FORK and GOLDEN"))
	}
	w.mu.Lock()
	e := w.entries[req.GetId()]
	running := e != nil && e.status.GetPhase() == workerv1.ActorStatus_RUNNING
	if running && req.GetOnlyIfIdle() {
		opts.IdleTimeout = e.idleTimeout
	}
	w.mu.Unlock()
	if !running {
		return nil, rpcError(actor.ErrNotRunning, codes.Internal)
	}
	if req.GetOnlyIfIdle() && opts.IdleTimeout == 0 {
		return nil, rpcError(actor.ErrNotIdle, codes.Internal)
	}

	begun := time.Now()
	result, err := e.actor.Checkpoint(ctx, req.GetSnapshot(), opts)
	w.metrics.observe("checkpoint", begun, err)
	switch {
	case errors.Is(err, actor.ErrNotRunning):
		// The caller finds the cause in the status.
		<-e.gone
	case err != nil:
		w.update(e, func(s *workerv1.ActorStatus) { s.Idle = false })
	case !opts.KeepRunning:
		<-e.gone
	}
	if err != nil {
		return nil, rpcError(err, codes.Internal)
	}
	w.metrics.pauses.Observe(result.Paused.Seconds())
	return &workerv1.CheckpointResponse{
		SizeBytes: result.SizeBytes, StoredBytes: result.StoredBytes, ExecProcesses: uint32(result.ExecProcesses), Usage: usageOf(e.actor),
	}, nil
}

// Terminate implements workerv1.WorkerServer.
func (w *Worker) Terminate(ctx context.Context, req *workerv1.TerminateRequest) (*workerv1.TerminateResponse, error) {
	if err := validateID(req.GetId()); err != nil {
		return nil, invalid(err)
	}
	w.mu.Lock()
	e := w.entries[req.GetId()]
	current := e != nil && req.GetBelowEpoch() != 0 && e.status.GetEpoch() >= req.GetBelowEpoch()
	w.mu.Unlock()
	if current {
		return &workerv1.TerminateResponse{}, nil
	}
	// A job is never started again, and a copy with a lower epoch has been replaced already.
	if err := refuseKept(e, codes.FailedPrecondition); err != nil && !req.GetPurge() && req.GetBelowEpoch() == 0 && !e.actor.IsJob() {
		return nil, err
	}
	var err error
	response := &workerv1.TerminateResponse{}
	if e != nil {
		err = w.end(e, (*actor.Actor).Terminate)
		response.Usage = usageOf(e.actor)
	}
	if err == nil && req.GetPurge() {
		err = w.purge(ctx, req)
	}
	return response, rpcError(err, codes.Internal)
}

// purge deletes what is on this machine first, since the bucket may be out of reach.
func (w *Worker) purge(ctx context.Context, req *workerv1.TerminateRequest) error {
	id := req.GetId()
	defer w.rescues.exclude(id)()
	if err := w.host.FinishTeardowns(id); err != nil {
		return err
	}
	if err := errors.Join(w.host.Workspaces.Purge(ctx, id), w.records.purge(id, req.GetOwner())); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, purgeTimeout)
	defer cancel()
	return errors.Join(w.host.Workspaces.PurgeBackups(ctx, id), w.purgeArchive(ctx, id))
}

func (w *Worker) end(e *entry, end func(*actor.Actor) error) error {
	err := end(e.actor)
	<-e.gone
	if err == nil {
		w.forget(e)
	}
	return err
}

// ApplyPolicy implements workerv1.WorkerServer.
func (w *Worker) ApplyPolicy(_ context.Context, req *workerv1.ApplyPolicyRequest) (*workerv1.ApplyPolicyResponse, error) {
	policy, secrets, err := policyOf(req.GetPolicy())
	if err != nil {
		return nil, invalid(err)
	}
	e, err := w.find(req.GetId())
	if err != nil {
		return nil, err
	}
	var version uint64
	if req.GetPolicy().GetSecretsOnly() {
		version, err = e.actor.RenewSecrets(policy.Version(), secrets)
	} else {
		version, err = e.actor.ApplyPolicy(policy, secrets)
	}
	if err != nil {
		return nil, rpcError(err, codes.Internal)
	}
	crash.At(crash.PolicyInstalled)
	w.notePolicy(e, version)
	return &workerv1.ApplyPolicyResponse{Version: version}, nil
}

func optionsOf(req *workerv1.Activation) (actor.Options, error) {
	opts := actor.Options{
		Identity: actor.Identity{Name: req.GetName(), Namespace: req.GetNamespace(), UID: req.GetUid(), Params: req.GetParams()},
		Pull:     image.PullOptions{Auth: image.Auth{DockerConfigs: req.GetDockerConfigs(), Confined: req.GetConfinedImages()}},
		Tenancy:  &actor.Tenancy{ID: req.GetId(), Epoch: req.GetEpoch(), IdleTimeout: req.GetIdleTimeout().AsDuration(), Owner: req.GetOwner()},
		Job:      req.GetJob(),
	}
	opts.Tenancy.Disposable = req.GetKind() == kindBuild
	opts.Tenancy.Usage = actor.Usage{CPU: req.GetUsage().GetCpu().AsDuration(), Running: req.GetUsage().GetRunning().AsDuration()}
	if !opts.Job {
		opts.Tenancy.Files = keptFilesOf(req.GetWorkspace())
	}
	var err error
	opts.Policy, opts.Secrets, err = policyOf(req.GetPolicy())
	return opts, errors.Join(validateID(req.GetId()), opts.Identity.Validate(), err)
}

func timingOf(t actor.Timing) *workerv1.Timing {
	timing := &workerv1.Timing{HeadStart: string(t.HeadStart)}
	for _, step := range t.Steps {
		timing.Steps = append(timing.Steps, &workerv1.Timing_Step{Name: step.Name, Took: durationpb.New(step.Took)})
	}
	return timing
}
