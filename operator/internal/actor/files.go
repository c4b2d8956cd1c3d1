package actor

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// workspaceOf tells a worker which of an actor's files count, and how often to back them up.
func workspaceOf(r store.Reader, actor *v1alpha1.Actor, bound *v1alpha1.Revision) *workerv1.Workspace {
	interval := cmp.Or(revision.Settings(r, bound).BackupInterval, &metav1.Duration{Duration: v1alpha1.DefaultBackupInterval})
	files := actor.Status.Files
	return &workerv1.Workspace{Generation: uint64(files.Generation), Unsaved: files.Unsaved, BackupInterval: durationpb.New(interval.Duration)}
}

// markUnsaved notes that files may be in no snapshot, and ties the actor to the worker that it is placed on.
func markUnsaved(status *v1alpha1.ActorStatus) {
	status.Files.Unsaved = true
	rememberWorker(status)
}

func rememberWorker(status *v1alpha1.ActorStatus) {
	if status.WorkerUID != "" {
		status.Files.Worker, status.Files.WorkerUID = status.Worker, status.WorkerUID
	}
}

// nextGeneration makes the last snapshot the actor's whole state. Workers then drop its other files, so it belongs in
// the very write that chooses the snapshot, and only once the actor has no sandbox.
func nextGeneration(status *v1alpha1.ActorStatus) {
	status.Files.Generation++
	status.Files.Unsaved = false
}

// followGeneration keeps the generation from falling behind a sandbox's, as it does when an older store is restored.
func followGeneration(status *v1alpha1.ActorStatus, running *workerv1.ActorStatus) {
	status.Files.Generation = max(status.Files.Generation, int64(running.GetFiles().GetGeneration()))
}

// saveFilesAs takes a snapshot of the files of an actor that has no sandbox. saved is false if its last snapshot has them all.
func (c *Controller) saveFilesAs(ctx context.Context, actor *v1alpha1.Actor, snapshot string, owner orphans.Owner) (saved bool, err error) {
	bound := revision.Of(c.Store, actor)
	if bound == nil {
		return false, store.NotFound(revisionKey(actor))
	}
	if c.filesLost(actor) {
		c.Store.Record(actor, corev1.EventTypeWarning, v1alpha1.ConditionWorkerLost,
			"worker "+actor.Status.Files.Worker+" was lost, so the actor's files are those of its newest backup or snapshot")
	}
	activation := c.activation(actor, bound)
	owner.FilesOnly = true
	activation.Owner, activation.Epoch = owner.Encode(), uint64(actor.Status.Epoch)
	return c.Workers.SaveFiles(ctx, c.workerRequest(actor, bound), &workerv1.SaveFilesRequest{
		Activation: activation, FilesFrom: startingSnapshot(actor, bound), Snapshot: snapshot,
	})
}

// saveFiles makes a snapshot with all of its files the state of an actor that has no sandbox. keepMemory asks for the
// snapshot that this replaces to be kept as a checkpoint.
func (c *Controller) saveFiles(ctx context.Context, actor *v1alpha1.Actor, keepMemory bool) (*v1alpha1.Actor, error) {
	// The name is new for each try, since the files may have changed since an earlier one was published.
	pending := &v1alpha1.PendingSnapshot{Name: workerid.NewSnapshot(), FilesOnly: true}
	actor, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) { status.PendingSnapshot = pending })
	if err != nil {
		return actor, err
	}
	saved, failed := c.saveFilesAs(ctx, actor, pending.Name, c.owner(actor))
	crash.At(crash.FilesSaved)
	if saved && keepMemory {
		failed = c.keepMemory(ctx, actor)
	}
	actor, err = c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		if status.PendingSnapshot = nil; failed != nil {
			return
		}
		if nextGeneration(status); saved {
			status.Snapshot, status.SnapshotInfo = pending.Name, v1alpha1.SnapshotInfo{FilesOnly: true}
		}
	})
	if err != nil {
		return actor, errors.Join(failed, err)
	}
	return actor, failed
}
