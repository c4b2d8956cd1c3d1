package worker

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

func keptFilesOf(w *workerv1.Workspace) *actor.KeptFiles {
	if w == nil {
		return nil
	}
	return &actor.KeptFiles{Generation: w.GetGeneration(), Elsewhere: w.GetUnsaved(), BackupInterval: w.GetBackupInterval().AsDuration()}
}

var filesSources = map[actor.FilesSource]workerv1.Files_Source{
	actor.FromSnapshot: workerv1.Files_SNAPSHOT, actor.FromWorkspace: workerv1.Files_WORKSPACE, actor.FromBackup: workerv1.Files_BACKUP,
}

func filesOf(f actor.Files) *workerv1.Files {
	return &workerv1.Files{
		Source: filesSources[f.Source], BackupTime: timestampOf(f.BackupTime), Generation: f.Generation, InMemory: f.InMemory,
		Conflicts: f.Conflicts.First, ConflictCount: uint64(f.Conflicts.Count),
	}
}

func bootRequired(cause *actor.BootRequired) error {
	// It fails only for the code OK.
	detailed, _ := status.New(codes.FailedPrecondition, cause.Error()).WithDetails(&workerv1.BootRequired{FilesChanged: cause.FilesChanged})
	return detailed.Err()
}

// backupRetry is the longest wait after a backup has failed.
const backupRetry = time.Minute

// backUp uploads a running actor's files at its interval, until the actor is done.
func (w *Worker) backUp(e *entry) {
	interval := e.actor.BackupInterval()
	for wait := interval; interval > 0; {
		select {
		case <-e.actor.Done():
			return
		case <-time.After(wait):
		}
		begun := time.Now()
		err := e.actor.BackUp()
		if errors.Is(err, actor.ErrTerminated) || errors.Is(err, actor.ErrNotRunning) {
			return
		}
		w.metrics.observe("backup", begun, err)
		var why string
		// An upload that takes longer than the interval still leaves the actor half of that to itself.
		if wait = max(interval-time.Since(begun), interval/2); err != nil {
			why, wait = printable.Line(err.Error()), min(wait, backupRetry)
			w.log.Warn("a backup has failed, and will be tried again", "actor", e.id, "error", err)
		}
		w.update(e, func(s *workerv1.ActorStatus) {
			if s.GetPhase() == workerv1.ActorStatus_RUNNING {
				s.Files.BackupError = why
			}
		})
	}
}

// SaveFiles implements workerv1.WorkerServer.
func (w *Worker) SaveFiles(ctx context.Context, req *workerv1.SaveFilesRequest) (*workerv1.CheckpointResponse, error) {
	opts, err := optionsOf(req.GetActivation())
	if opts.Tenancy.Files == nil {
		err = errors.Join(err, errors.New("the activation needs a workspace"))
	}
	if err := errors.Join(err, snapshot.ValidateName(req.GetSnapshot())); err != nil {
		return nil, invalid(err)
	}
	if err := w.requireStopped(opts.Tenancy.ID); err != nil {
		return nil, err
	}
	defer w.rescues.exclude(opts.Tenancy.ID)()
	saved, err := w.host.NewActor(opts).SaveFiles(ctx, req.GetFilesFrom(), req.GetSnapshot())
	if errors.Is(err, actor.ErrNoNewerFiles) {
		return nil, rpcError(err, codes.NotFound)
	}
	return &workerv1.CheckpointResponse{StoredBytes: saved.StoredBytes}, rpcError(err, codes.Internal)
}

// requireStopped fails with a gRPC code if an actor has a sandbox.
func (w *Worker) requireStopped(id string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e := w.entries[id]; e != nil && e.status.GetPhase() != workerv1.ActorStatus_FAILED {
		return status.Errorf(codes.FailedPrecondition, "actor %q has a sandbox", id)
	}
	return refuseKept(w.entries[id], codes.FailedPrecondition)
}

// lastBackupTimeout is how long a worker that is stopping tries to upload the files that are only here.
const lastBackupTimeout = 2 * time.Minute

func (w *Worker) backUpStopped() error {
	ctx, cancel := context.WithTimeout(context.Background(), lastBackupTimeout)
	defer cancel()
	return w.host.Workspaces.BackUpStopped(ctx, 0)
}
