package suite

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var fileTests = []func(*world){
	onlyActorsHaveWorkspaces,
	changedFilesOutliveAnExitAndTheMemoryIsKept,
	rebootKeepsTheFilesAndSaysWhatIsLost,
	lostGoldenSnapshotCostsNoFiles,
	failingBackupIsShown,
	olderStoreFollowsTheWorkersGeneration,
	restartPolicyBootsAFailedActor,
	nothingButItsUserCutsABackOffShort,
	execReachesTheFilesOfAFailedActor,
	execOutlastsTheSandboxThatItFound,
	automaticRestartWaitsForARescue,
	resumeEndsARescue,
	callerCannotChooseWhatARescueBoots,
}

const (
	work     = "/work"
	restored = v1alpha1.ConditionMemoryRestored
)

var errDiskFull = status.Error(codes.Internal, "no space left on device")

// withWorkIn leaves a1 in a phase, with "new" in its file. Its last snapshot has served one request, and has "old" in
// that file unless it is suspended.
func (w *world) withWorkIn(phase v1alpha1.ActorPhase) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.worker.Write("a1", work, "old")
	w.suspend("a1")
	w.resume("a1")
	w.worker.Write("a1", work, "new")
	switch phase {
	case v1alpha1.ActorSuspended:
		w.suspend("a1")
	case v1alpha1.ActorFailed:
		w.crash("a1")
	}
}

func (w *world) crash(name string) {
	w.Helper()
	w.worker.Crash(name)
	w.awaitPhase(name, v1alpha1.ActorFailed)
}

// has requires that an actor runs with this in its file, and has served this many requests.
func (w *world) has(name, content string, memory int) {
	w.Helper()
	w.Equal(memory, w.sandbox(name).Memory, "the memory of %s", name)
	w.Equal(content, w.worker.Read(name, work), "the file of %s", name)
}

func (w *world) awaitActivations(name string, n int64) {
	w.Helper()
	w.eventually(name+" runs again", func() bool { return w.actor(name).Status.Activations == n })
}

func (w *world) checkpoints() []*v1alpha1.Checkpoint {
	var all []*v1alpha1.Checkpoint
	for _, obj := range w.store.List(v1alpha1.KindCheckpoint, ns) {
		all = append(all, obj.(*v1alpha1.Checkpoint))
	}
	return all
}

func (w *world) awaitEvent(name, reason, text string) {
	w.Helper()
	w.eventually("the event "+reason, func() bool {
		events, err := w.store.Events(w.ctx, w.actor(name))
		return err == nil && slices.ContainsFunc(events, func(e store.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
	})
}

func (w *world) editStatus(name string, edit func(*v1alpha1.ActorStatus)) {
	w.Helper()
	_, err := store.MutateStatus(w.ctx, w.store, w.actor(name), func(actor *v1alpha1.Actor) { edit(&actor.Status) })
	w.NoError(err)
}

func (w *world) exec(name string, command ...string) *control.Process {
	w.Helper()
	process, err := w.client.Exec(w.ctx, ns, name, &workerv1.ExecRequest_Start{Command: command})
	w.NoError(err)
	return process
}

// finish gives a process its input, and returns its output.
func (w *world) finish(process *control.Process, input string) string {
	w.Helper()
	_, _ = process.Write([]byte(input)) // A process that takes no input may have ended.
	process.CloseStdin()
	var output strings.Builder
	exit, err := process.Wait(&output, io.Discard)
	w.NoError(err)
	w.Zero(exit.Code)
	return output.String()
}

func onlyActorsHaveWorkspaces(w *world) {
	boot := w.block(standin.Boot, "coder")
	w.submit(template("coder", "", "backupInterval: 1d"), document(v1alpha1.KindAgentSandbox, "j", "spec: {image: example.com/j}"))
	w.reached(boot)
	w.eventually("the build and the job run", func() bool {
		return w.worker.Sandbox(w.source(coder).LatestRevision) != nil && w.worker.Sandbox("j") != nil
	})
	w.Nil(w.sandbox(w.source(coder).LatestRevision).Activation.GetWorkspace())
	w.Nil(w.sandbox("j").Activation.GetWorkspace())
	boot.open()

	w.create(coder, "a1")
	w.Equal(24*time.Hour, w.sandbox("a1").Activation.GetWorkspace().GetBackupInterval().AsDuration())
	w.apply(template("coder", ""))
	w.suspend("a1")
	w.resume("a1")
	workspace := w.sandbox("a1").Activation.GetWorkspace()
	w.Equal(5*time.Minute, workspace.GetBackupInterval().AsDuration())
	w.EqualValues(1, workspace.GetGeneration())
	w.False(workspace.GetUnsaved())
	w.Len(w.store.List(v1alpha1.KindRevision, ns), 1)
}

func changedFilesOutliveAnExitAndTheMemoryIsKept(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.Contains(w.condition("actor/a1", v1alpha1.ConditionReady).Message, "`sluice resume a1` starts it again on its files")
	for range 2 {
		w.resume("a1")
		w.has("a1", "new", 0)
		w.Len(w.checkpoints(), 1)
		w.crash("a1")
	}
	kept := w.checkpoints()[0]
	w.Equal("true", kept.Labels[v1alpha1.AutomaticLabel])
	w.Contains(w.await("actor/a1", restored, v1alpha1.ReasonBootedOnFiles).Message, "checkpoint/"+kept.Name)
	w.awaitEvent("a1", "Started", "checkpoint/"+kept.Name)

	w.resume("a1")
	w.suspend("a1")
	w.revert("a1", kept.Name)
	w.has("a1", "old", 1)
	w.crash("a1")
	w.resume("a1")
	w.has("a1", "old", 1)
	w.await("actor/a1", restored, v1alpha1.ReasonRestored)

	w.remove("actor/a1")
	w.eventually("the checkpoint goes with its actor", func() bool { return len(w.checkpoints())+len(w.actorSnapshots()) == 0 })
	w.Empty(w.worker.Unsaved())
}

func rebootKeepsTheFilesAndSaysWhatIsLost(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.worker.Reboot()
	w.Contains(w.await("actor/a1", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonFilesKept).Message, "only its processes are lost")
	w.has("a1", "new", 0)
	w.Len(w.checkpoints(), 1)

	w.worker.KeepFilesInMemory("a1")
	w.worker.Reboot()
	w.Contains(w.await("actor/a1", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonRolledBack).Message, "its last snapshot")
	w.has("a1", "old", 1)
}

func lostGoldenSnapshotCostsNoFiles(w *world) {
	w.withCoder("a1", "untouched")
	w.worker.Write("a1", work, "new")
	w.worker.KeepFilesInMemory("untouched")
	w.crash("a1")
	w.crash("untouched")
	w.loseGoldenSnapshots()
	w.refuse(standin.Checkpoint, errDiskFull)
	w.resume("a1")
	w.has("a1", "new", 0)

	// One that has no files of its own needs the rebuild, and one that has is not held up by it.
	w.Contains(w.notReady(w.tryResume("untouched"), v1alpha1.ReasonRestoreFailed), "no space left")
	w.crash("a1")
	w.resume("a1")
	w.has("a1", "new", 0)
	w.stop()
	w.worker.Inject(standin.Checkpoint, nil)
	w.start()
	w.ready("actor/untouched")
	w.crash("a1")
	w.resume("a1")
	w.has("a1", "new", 0)
}

func failingBackupIsShown(w *world) {
	w.withCoder("a1")
	w.Empty(w.condition("actor/a1", v1alpha1.ConditionBackupFailed))
	w.worker.Report("a1", func(s *workerv1.ActorStatus) { s.Files.BackupError = "the bucket \x1b[2Jis down" })
	shown := w.await("actor/a1", v1alpha1.ConditionBackupFailed, v1alpha1.ReasonUploadFailed)
	w.Contains(shown.Message, "is down")
	w.NotContains(shown.Message, "\x1b")
	w.awaitEvent("a1", v1alpha1.ConditionBackupFailed, "is down")
	w.worker.Report("a1", func(s *workerv1.ActorStatus) {
		s.Files.BackupError, s.Unready, s.Reason = "the next try has failed too", true, v1alpha1.ReasonReadyzTimeout
	})
	w.await("actor/a1", v1alpha1.ConditionReady, v1alpha1.ReasonReadyzTimeout)
	w.Equal(shown, w.condition("actor/a1", v1alpha1.ConditionBackupFailed))
	w.worker.Report("a1", func(s *workerv1.ActorStatus) { s.Files.BackupError = "" })
	w.Equal(metav1.ConditionFalse, w.await("actor/a1", v1alpha1.ConditionBackupFailed, v1alpha1.ReasonUploaded).Status)
}

func olderStoreFollowsTheWorkersGeneration(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.stop()
	w.editStatus("a1", func(status *v1alpha1.ActorStatus) { status.Files.Generation = 0 })
	w.start()
	w.eventually("the generation is the sandbox's", func() bool { return w.actor("a1").Status.Files.Generation == 1 })

	w.crash("a1")
	w.editStatus("a1", func(status *v1alpha1.ActorStatus) { status.Files.Generation = 0 })
	w.resume("a1")
	w.revert("a1", "")
	w.has("a1", "old", 1)
}

func restartPolicyBootsAFailedActor(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.apply(template("coder", "", "restartPolicy: Always"))
	w.awaitActivations("a1", 3)
	w.has("a1", "new", 0)

	w.worker.Crash("a1")
	w.awaitActivations("a1", 4)
	w.EqualValues(2, w.actor("a1").Status.Backoff.Failures)

	w.editStatus("a1", func(status *v1alpha1.ActorStatus) {
		for i := range status.Conditions {
			status.Conditions[i].LastTransitionTime.Time = time.Now().Add(-time.Hour)
		}
	})
	w.worker.Crash("a1")
	w.awaitActivations("a1", 5)
	w.EqualValues(1, w.actor("a1").Status.Backoff.Failures, "after a healthy run")
}

func nothingButItsUserCutsABackOffShort(w *world) {
	w.apply(template("coder", "", "restartPolicy: Always"))
	w.create(coder, "a1")
	w.editStatus("a1", func(status *v1alpha1.ActorStatus) { status.Backoff.Failures = 20 })
	w.crash("a1")
	w.restart()
	refused := w.request(hostOf("a1"))
	w.Equal(503, refused.status)
	w.Contains(refused.body, "restartPolicy")
	w.wakeByExec("a1")
	w.takeCheckpoint("a1", "after-the-others")
	w.Equal(1, w.worker.Calls(standin.Restore))
	w.resume("a1")
}

func execReachesTheFilesOfAFailedActor(w *world) {
	w.apply(template("coder", "EXIT_IF=/broken"))
	w.create(coder, "a1")
	w.worker.Write("a1", "/broken", "yes")
	w.crash("a1")
	w.notReady(w.tryResume("a1"), v1alpha1.ReasonContainerExited)
	w.Equal("yes", w.finish(w.exec("a1", "cat", "/broken"), ""))

	w.editStatus("a1", func(status *v1alpha1.ActorStatus) { status.Files.Unsaved = false })
	w.finish(w.exec("a1", "tee", "/broken"), "")
	w.True(w.actor("a1").Status.Files.Unsaved)
	w.Equal(v1alpha1.ActorFailed, w.actor("a1").Status.Phase)
	w.resume("a1")
}

func execOutlastsTheSandboxThatItFound(w *world) {
	w.withCoder("a1")
	var once sync.Once
	w.worker.Inject(standin.Exec, func(_ context.Context, name string) error {
		once.Do(func() { w.worker.Crash(name) })
		return nil
	})
	w.Equal("kept", w.finish(w.exec("a1", "tee", work), "kept"))
	w.resume("a1")
	w.Equal("kept", w.worker.Read("a1", work))
}

// beginRescue returns a process that is waiting for the content of a1's file.
func (w *world) beginRescue() *control.Process {
	process := w.exec("a1", "tee", work)
	w.eventually("the rescue has begun", func() bool { return w.worker.Rescues() == 1 })
	return process
}

func automaticRestartWaitsForARescue(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	process := w.beginRescue()
	w.editStatus("a1", func(status *v1alpha1.ActorStatus) {
		status.Backoff.NotBefore.Time = time.Now().Add(-time.Hour).Truncate(time.Second)
	})
	w.create(coder, "a2")
	w.crash("a2")
	w.apply(template("coder", "", "restartPolicy: Always"))
	w.awaitActivations("a2", 2)
	w.Equal(v1alpha1.ActorFailed, w.actor("a1").Status.Phase)
	w.finish(process, "mended")
	w.awaitActivations("a1", 3)
	w.has("a1", "mended", 0)
}

func resumeEndsARescue(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	process := w.beginRescue()
	w.resume("a1")
	_, err := process.Wait(io.Discard, io.Discard)
	w.ErrorContains(err, "has ended")
}

func callerCannotChooseWhatARescueBoots(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.create(coder, "a2")
	w.worker.Write("a2", work, "own")
	w.crash("a2")
	theirs := &workerv1.RunRequest{
		Activation: &workerv1.Activation{Id: "actor-" + string(w.actor("a1").UID), Workspace: &workerv1.Workspace{}}, FilesFrom: w.actor("a1").Status.Snapshot,
	}
	process, err := w.client.Exec(w.ctx, ns, "a2", &workerv1.ExecRequest_Start{Command: []string{"cat", work}, Rescue: theirs})
	w.NoError(err)
	w.Equal("own", w.finish(process, ""))
}
