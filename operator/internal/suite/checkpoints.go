package suite

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var checkpointTests = []func(*world){
	checkpointBecomesTheLastSnapshot,
	checkpointOutlivesItsActorAndItsSource,
	suspendedActorSharesItsSnapshot,
	failedActorIsCopiedWithItsFiles,
	failedCheckpointLeavesNothing,
	appliedCheckpointWaitsForItsActor,
	interruptedCheckpointIsFinished,
	revertKeepsIdentityAndCurrentGrants,
	revertWithoutASnapshotReturnsToTheGoldenOne,
	revertReturnsToAnEarlierRevision,
	revertBringsBackNoPinnedAccess,
	refusedRevertLosesNothing,
	revertToDamagedMemoryKeepsTheFiles,
	revertThatCannotStartKeepsTheFiles,
}

func (w *world) tryCheckpoint(actor, name string) (*v1alpha1.Checkpoint, error) {
	return w.client.Checkpoint(w.ctx, &servicev1.CheckpointActorRequest{Namespace: ns, Name: actor, Checkpoint: name})
}

func (w *world) takeCheckpoint(actor, name string) *v1alpha1.Checkpoint {
	w.Helper()
	checkpoint, err := w.tryCheckpoint(actor, name)
	w.NoError(err)
	return checkpoint
}

func (w *world) tryRevert(name, checkpoint string) error {
	_, err := w.client.Revert(w.ctx, ns, name, checkpoint)
	return err
}

func (w *world) revert(name, checkpoint string) {
	w.Helper()
	w.NoError(w.tryRevert(name, checkpoint))
}

func (w *world) awaitSnapshots(n int) {
	w.Helper()
	w.eventually("the other snapshots are deleted", func() bool { return len(w.actorSnapshots()) == n })
}

func checkpointBecomesTheLastSnapshot(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.count("a1", 2)
	checkpoint := w.takeCheckpoint("a1", "c")
	w.Equal(checkpoint.Status.Snapshot, w.actor("a1").Status.Snapshot)
	w.count("a1", 3)
	w.crash("a1")
	w.resume("a1")
	w.has("a1", "new", 2)

	w.worker.Write("a1", work, "newer")
	w.crash("a1")
	w.resume("a1")
	w.Contains(w.condition("actor/a1", restored).Message, "checkpoint/c ")
	w.Len(w.checkpoints(), 1, "it is kept already")
	w.remove("checkpoint/c")
	w.revert("a1", "")
	w.has("a1", "new", 2)
	w.awaitSnapshots(1)
}

func checkpointOutlivesItsActorAndItsSource(w *world) {
	w.withCoder()
	_, err := w.client.Create(w.ctx, &servicev1.CreateActorRequest{Name: "a1", SourceKind: "SandboxTemplate", SourceName: "coder", Params: map[string]string{"a": "1", "b": "1"}})
	w.NoError(err)
	w.count("a1", 1)
	w.worker.Write("a1", work, "kept")
	w.takeCheckpoint("a1", "c")
	w.remove("actor/a1")
	w.apply(egress("p", "b.test"))

	_, err = w.client.Create(w.ctx, &servicev1.CreateActorRequest{Name: "a2", SourceKind: "Checkpoint", SourceName: "c", Params: map[string]string{"b": "2"}})
	w.NoError(err)
	w.has("a2", "kept", 1)
	w.Equal(map[string]string{"a": "1", "b": "2"}, w.sandbox("a2").Activation.GetParams())
	w.True(w.reaches("a2", "b.test"))
	w.False(w.reaches("a2", "a.test"))

	w.remove("actor/a2")
	w.remove(coder)
	w.restart()
	w.create("checkpoint/c", "a3")
	w.False(w.reaches("a3", "b.test"))
	w.remove("actor/a3")
	w.NotEmpty(w.worker.Images())
	w.remove("checkpoint/c")
	w.eventually("all that it held goes", func() bool {
		return len(w.worker.Snapshots())+len(w.worker.Images())+len(w.store.List(v1alpha1.KindRevision, ns)) == 0
	})
	w.True(failure.Is(w.tryCreate("a4", "checkpoint/c", v1alpha1.StateRunning), codes.NotFound))
}

func suspendedActorSharesItsSnapshot(w *world) {
	w.withWorkIn(v1alpha1.ActorSuspended)
	w.Equal(w.actor("a1").Status.Snapshot, w.takeCheckpoint("a1", "c").Status.Snapshot)
	w.Equal(v1alpha1.ActorSuspended, w.actor("a1").Status.Phase)
	w.Zero(w.worker.Calls(standin.SaveFiles))
	w.remove("actor/a1")
	w.create("checkpoint/c", "a2")
	w.has("a2", "new", 1)
}

func failedActorIsCopiedWithItsFiles(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.NoError(w.tryFork("a1", "fork", nil))
	w.has("fork", "new", 0)
	w.True(w.takeCheckpoint("a1", "c").Status.SnapshotInfo.FilesOnly)
	w.Equal(v1alpha1.ActorFailed, w.actor("a1").Status.Phase)
	w.create("checkpoint/c", "a2")
	w.has("a2", "new", 0)

	// The snapshot that the checkpoint has replaced had memory.
	w.Len(w.checkpoints(), 2)
	w.revert("a1", w.checkpoints()[0].Name)
	w.has("a1", "old", 1)
	// Its worker has no files of it after this.
	w.worker.KeepFilesInMemory("a1")
	w.crash("a1")
	w.NoError(w.tryFork("a1", "unchanged", nil))
	w.has("unchanged", "old", 1)
	w.False(w.takeCheckpoint("a1", "unchanged").Status.SnapshotInfo.FilesOnly)
}

func failedCheckpointLeavesNothing(w *world) {
	w.withCoder("a1")
	w.refuse(standin.Checkpoint, errDiskFull)
	_, err := w.tryCheckpoint("a1", "c")
	w.Contains(w.notReady(err, v1alpha1.ReasonSnapshotFailed), "no space left")
	w.Empty(w.checkpoints())
	w.count("a1", 1)

	w.worker.Inject(standin.Checkpoint, nil)
	w.takeCheckpoint("a1", "c")
	for code, names := range map[codes.Code][2]string{codes.AlreadyExists: {"a1", "c"}, codes.NotFound: {"nobody", "d"}, codes.InvalidArgument: {"a1", "Not Valid"}} {
		_, err = w.tryCheckpoint(names[0], names[1])
		w.True(failure.Is(err, code), "%v", err)
	}
}

func appliedCheckpointWaitsForItsActor(w *world) {
	w.withCoder()
	checkpoint := document(v1alpha1.KindCheckpoint, "c", "spec: {actorRef: {name: a1}}")
	w.apply(checkpoint, document(v1alpha1.KindCheckpoint, "never", "spec: {actorRef: {name: nobody}}"), document(v1alpha1.KindActor, "a2", "spec: {fromCheckpoint: c}"))
	w.await("checkpoint/c", v1alpha1.ConditionReady, v1alpha1.ReasonReferenceNotFound)
	w.remove("checkpoint/never")
	w.create(coder, "a1")
	w.ready("actor/a2")
	w.Equal(servicev1.Applied_UNCHANGED, w.apply(checkpoint)[0].Result)
	w.awaitSnapshots(1)
}

func interruptedCheckpointIsFinished(w *world) {
	w.withCoder("intent", "published")
	w.stop()
	for _, name := range []string{"intent", "published"} {
		created, err := w.store.Create(w.ctx, w.parse(document(v1alpha1.KindCheckpoint, name, "spec: {actorRef: {name: "+name+"}}"))[0])
		w.NoError(err)
		actor, snapshot := w.actor(name), workerid.NewSnapshot()
		_, err = store.MutateStatus(w.ctx, w.store, created.(*v1alpha1.Checkpoint), func(c *v1alpha1.Checkpoint) {
			c.Status.Revision, c.Status.Snapshot, c.Status.SourceUID, c.Status.ActorUID = actor.Status.Revision, snapshot, actor.Status.SourceUID, actor.UID
		})
		w.NoError(err)
		if name == "published" {
			w.checkpoint(name, snapshot, workerv1.CheckpointRequest_FORK)
		}
		w.worker.Write(name, work, "later")
	}
	w.start()
	for name, content := range map[string]string{"intent": "later", "published": ""} {
		w.ready("checkpoint/" + name)
		w.revert(name, "")
		w.has(name, content, 0)
	}
	w.awaitSnapshots(2)
}

func revertKeepsIdentityAndCurrentGrants(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	id := w.sandbox("a1").Activation.GetId()
	w.takeCheckpoint("a1", "c")
	w.apply(egress("p", "b.test"))
	for _, stop := range []func(string){func(string) {}, w.suspend, w.crash} {
		w.count("a1", 2)
		w.worker.Write("a1", work, "unwanted")
		w.worker.BackUp("a1")
		stop("a1")
		w.revert("a1", "c")
		w.has("a1", "new", 1)
		w.Equal(id, w.sandbox("a1").Activation.GetId())
		w.False(w.reaches("a1", "a.test"))
	}
	w.Zero(w.worker.Calls(standin.Purge))
	w.Len(w.checkpoints(), 1)
	w.awaitSnapshots(1)
}

func revertWithoutASnapshotReturnsToTheGoldenOne(w *world) {
	w.withCoder("a1")
	w.worker.Write("a1", work, "unwanted")
	w.refuse(standin.SaveFiles, errDiskFull)
	w.revert("a1", "")
	w.has("a1", "", 0)
}

func revertReturnsToAnEarlierRevision(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	first := w.takeCheckpoint("a1", "c").Status.Revision
	w.apply(template("coder", "VERSION=2"))
	for _, checkpoint := range []string{"", "c"} {
		w.NotEqual(first, w.upgrade("a1").Status.Revision)
		w.revert("a1", checkpoint)
		w.Equal(first, w.actor("a1").Status.Revision)
		w.has("a1", "new", 1)
	}
}

func revertBringsBackNoPinnedAccess(w *world) {
	w.withHelper()
	w.count("a1", 1)
	w.worker.Write("a1", work, "old")
	w.takeCheckpoint("a1", "c")
	w.apply(agent("helper", uses("p")))
	present := w.upgrade("a1").Status.Revision
	for _, checkpoint := range []string{"", "c"} {
		w.worker.Write("a1", work, "new")
		w.revert("a1", checkpoint)
		w.has("a1", "old", 0)
		w.False(w.reaches("a1", "llm.test/v1"))
		w.Equal(present, w.actor("a1").Status.Revision)
		w.Contains(w.actor("a1").Status.LastRequest.Message, "pinned access")
	}
}

func refusedRevertLosesNothing(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.apply(template("other", ""))
	w.create("sandboxtemplate/other", "stranger")
	w.takeCheckpoint("stranger", "foreign")
	_, err := w.worker.DeleteSnapshot(w.ctx, &workerv1.DeleteSnapshotRequest{Snapshot: w.takeCheckpoint("a1", "lost").Status.Snapshot})
	w.NoError(err)
	for checkpoint, cause := range map[string]string{"misspelt": "not found", "foreign": "another source", "lost": "missing", "": "missing"} {
		w.ErrorContains(w.tryRevert("a1", checkpoint), cause)
	}
	w.count("a1", 2)
	w.EqualValues(2, w.actor("a1").Status.Activations)

	// Nor does the generation that asked for it wake the actor.
	w.suspend("a1")
	w.notReady(w.tryRevert("a1", "foreign"), v1alpha1.ReasonInvalidSpec)
	w.takeCheckpoint("a1", "still-asleep")
	w.Nil(w.worker.Sandbox("a1"))
}

func revertToDamagedMemoryKeepsTheFiles(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.worker.DamageMemory(w.takeCheckpoint("a1", "c").Status.Snapshot)
	w.worker.Write("a1", work, "newest")
	w.Contains(w.notReady(w.tryRevert("a1", "c"), v1alpha1.ReasonRestoreFailed), "keeps the files")
	w.has("a1", "newest", 0)
}

func revertThatCannotStartKeepsTheFiles(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.takeCheckpoint("a1", "c")
	w.worker.Write("a1", work, "newest")
	w.refuse(standin.Restore, status.Error(codes.InvalidArgument, "its image is gone"))
	w.Contains(w.notReady(w.tryRevert("a1", "c"), v1alpha1.ReasonRestoreFailed), "keeps the files")
	w.has("a1", "newest", 0)
}
