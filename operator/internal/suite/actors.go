package suite

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var actorTests = []func(*world){
	suspendAndResumeKeepMemory,
	createSuspendedClaimsNothing,
	forksKeepStateAndParams,
	failedForkLeavesNothing,
	forkOutlastsAnOutageOfTheSnapshotStore,
	failedSuspendLeavesTheActorRunning,
	deadSandboxFailsAndResumesFromItsLastSnapshot,
	idleActorSleepsUntilUsed,
	idleSuspendGivesWayToActivity,
	failedIdleSuspendIsNotRepeated,
	createFailsAtOnceWithoutAGoodRevision,
	appliedActorWaitsForItsSource,
	restoreShowsItsFailingFetch,
	missingGoldenSnapshotIsRebuiltOnce,
	revisionOfADeletedSourceIsRebuiltForItsActor,
	failingRebuildIsShownAndOutlasted,
	rebuildThatDoesNotHelpIsNotRepeated,
	deleteInterruptsAStart,
}

func (w *world) actorSnapshots() []string {
	return slices.DeleteFunc(w.worker.Snapshots(), func(name string) bool { return strings.HasPrefix(name, "golden") })
}

func (w *world) awaitPhase(name string, phase v1alpha1.ActorPhase) {
	w.Helper()
	w.eventually(name+" is "+string(phase), func() bool { return w.actor(name).Status.Phase == phase })
}

func suspendAndResumeKeepMemory(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.worker.Change("a1", func(s *standin.Sandbox) { s.ExecProcesses = 2 })
	_, ended, err := w.client.Suspend(w.ctx, ns, "a1")
	w.NoError(err)
	w.Equal(2, ended)
	w.Nil(w.worker.Sandbox("a1"))
	w.suspend("a1")
	w.resume("a1")
	w.resume("a1")
	w.Equal("stand-in", w.actor("a1").Status.Worker)
	w.Len(w.actorSnapshots(), 1, "the last snapshot is kept while the actor runs")
	w.count("a1", 2)

	w.suspend("a1")
	w.eventually("the previous snapshot goes", func() bool { return slices.Equal(w.actorSnapshots(), []string{w.actor("a1").Status.Snapshot}) })
	w.count("a1", 3)
	w.remove("actor/a1")
	w.Nil(w.worker.Sandbox("a1"))
	w.Empty(w.actorSnapshots())
}

func createSuspendedClaimsNothing(w *world) {
	w.withCoder()
	w.NoError(w.tryCreate("a1", coder, v1alpha1.StateSuspended))
	w.Equal(w.source(coder).ReadyRevision, w.actor("a1").Status.Revision)
	w.Zero(w.worker.Calls(standin.Restore))
	w.count("a1", 1)
	w.True(failure.Is(w.tryCreate("a1", coder, v1alpha1.StateRunning), codes.AlreadyExists))
}

func forksKeepStateAndParams(w *world) {
	w.withCoder()
	w.apply(document(v1alpha1.KindActor, "parent", "spec: {sourceRef: {kind: SandboxTemplate, name: coder}, params: {task: one, user: ann}}"))
	w.count("parent", 1)
	w.apply(template("coder", "EDIT=1"))
	w.ready(coder)
	w.NoError(w.tryFork("parent", "live", map[string]string{"task": "two"}))
	w.count("parent", 2)
	w.count("live", 2)
	w.Equal(map[string]string{"task": "two", "user": "ann"}, w.sandbox("live").Activation.GetParams())
	w.Equal(w.actor("parent").Status.Revision, w.actor("live").Status.Revision)

	w.suspend("parent")
	checkpoints := w.worker.Calls(standin.Checkpoint)
	w.apply(document(v1alpha1.KindActor, "shared", "spec: {forkFrom: parent, state: Suspended}"))
	w.awaitPhase("shared", v1alpha1.ActorSuspended)
	w.Equal(checkpoints, w.worker.Calls(standin.Checkpoint))
	w.remove("actor/parent")
	w.count("shared", 3)
	w.remove("actor/shared")
	w.remove("actor/live")
	w.Empty(w.actorSnapshots())
}

func failedForkLeavesNothing(w *world) {
	w.withCoder("parent")
	w.refuse(standin.Checkpoint, status.Error(codes.Internal, "no space left on device"))
	w.Contains(w.notReady(w.tryFork("parent", "child", nil), v1alpha1.ReasonSnapshotFailed), "no space left")
	w.False(w.exists("actor/child"))
	w.count("parent", 1)
	w.True(control.IsNotFound(w.tryFork("nobody", "child", nil)))
	w.ErrorContains(w.tryFork("parent", "child", map[string]string{"../x": ""}), "not a valid key")
}

func forkOutlastsAnOutageOfTheSnapshotStore(w *world) {
	w.withCoder("parent")
	w.count("parent", 1)
	outage, err := status.New(codes.Internal, "the bucket is down").WithDetails(&workerv1.SnapshotStoreUnavailable{})
	w.NoError(err)
	w.refuse(standin.Checkpoint, outage.Err())
	w.submit(document(v1alpha1.KindActor, "child", "spec: {forkFrom: parent}"))
	w.await("actor/child", v1alpha1.ConditionReady, v1alpha1.ReasonSnapshotStoreUnavailable)
	w.Equal(v1alpha1.ActorPending, w.actor("child").Status.Phase)
	w.worker.Inject(standin.Checkpoint, nil)
	w.ready("actor/child")
	w.count("child", 2)
}

func failedSuspendLeavesTheActorRunning(w *world) {
	w.withCoder("a1")
	w.refuse(standin.Checkpoint, status.Error(codes.Internal, "no space left on device"))
	before := w.worker.Calls(standin.Checkpoint)
	_, _, err := w.client.Suspend(w.ctx, ns, "a1")
	w.Contains(w.notReady(err, v1alpha1.ReasonSuspendFailed), "no space left")
	w.Equal(v1alpha1.StateRunning, w.actor("a1").Spec.State)
	w.count("a1", 1)

	w.apply(document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: coder}, state: Suspended}"))
	w.eventually("the suspend is answered", func() bool { return w.actor("a1").Status.ObservedGeneration == w.actor("a1").Generation })
	w.restart()
	w.count("a1", 2)
	w.Equal(before+2, w.worker.Calls(standin.Checkpoint))
	w.worker.Inject(standin.Checkpoint, nil)
	w.suspend("a1")
}

func deadSandboxFailsAndResumesFromItsLastSnapshot(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.suspend("a1")
	w.count("a1", 2)
	w.worker.Crash("a1")
	w.Contains(w.await("actor/a1", ready, v1alpha1.ReasonContainerExited).Message, "sluice resume a1")
	w.EqualValues(3, *w.actor("a1").Status.ExitCode)
	got := w.request(hostOf("a1"))
	w.Equal(http.StatusServiceUnavailable, got.status)
	w.Contains(got.body, "ContainerExited")
	_, _, err := w.client.Suspend(w.ctx, ns, "a1")
	w.notReady(err, v1alpha1.ReasonContainerExited)
	w.apply(egress("p", "b.test"))

	w.resume("a1")
	w.count("a1", 2)
	w.Nil(w.actor("a1").Status.ExitCode)
}

func idleActorSleepsUntilUsed(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.worker.SetIdle("a1", true)
	w.await("actor/a1", v1alpha1.ConditionSuspended, v1alpha1.ReasonIdle)
	w.restart()
	w.create(coder, "a2")
	w.Nil(w.worker.Sandbox("a1"))
	w.count("a1", 2)
}

func idleSuspendGivesWayToActivity(w *world) {
	w.withCoder("a1")
	checkpoint := w.block(standin.Checkpoint, "")
	w.worker.SetIdle("a1", true)
	w.reached(checkpoint)
	w.worker.SetIdle("a1", false)
	checkpoint.open()
	w.count("a1", 1)
	w.EqualValues(1, w.actor("a1").Status.Activations)
	w.Equal(v1alpha1.ReasonActive, w.condition("actor/a1", v1alpha1.ConditionSuspended).Reason)
}

func failedIdleSuspendIsNotRepeated(w *world) {
	w.withCoder("a1", "a2")
	w.worker.Inject(standin.Checkpoint, func(_ context.Context, name string) error {
		if name == "a1" {
			return status.Error(codes.Internal, "no space left on device")
		}
		return nil
	})
	before := w.worker.Calls(standin.Checkpoint)
	w.worker.SetIdle("a1", true)
	w.await("actor/a1", v1alpha1.ConditionSuspended, v1alpha1.ReasonSuspendFailed)
	w.worker.SetIdle("a1", true)
	w.worker.SetIdle("a2", true)
	w.awaitPhase("a2", v1alpha1.ActorSuspended)
	w.stop()
	w.Equal(before+2, w.worker.Calls(standin.Checkpoint))
}

func createFailsAtOnceWithoutAGoodRevision(w *world) {
	w.Contains(w.notReady(w.tryCreate("a1", coder, v1alpha1.StateRunning), v1alpha1.ReasonReferenceNotFound), coder)
	w.submit(template("coder", "FETCH=https://skills.test"))
	w.Contains(w.notReady(w.tryCreate("a1", coder, v1alpha1.StateRunning), v1alpha1.ReasonStartupFetchFailed), "skills.test")
	w.False(w.exists("actor/a1"))

	boot := w.block(standin.Boot, "")
	w.submit(template("coder", ""))
	created := w.background(func() error { return w.tryCreate("a1", coder, v1alpha1.StateRunning) })
	w.reached(boot)
	boot.open()
	created()
}

func appliedActorWaitsForItsSource(w *world) {
	w.apply(document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: coder}}"))
	w.await("actor/a1", ready, v1alpha1.ReasonReferenceNotFound)
	w.apply(template("coder", "EXIT=1"))
	w.await("actor/a1", ready, v1alpha1.ReasonContainerExited)
	w.Equal(v1alpha1.ActorPending, w.actor("a1").Status.Phase)
	w.apply(template("coder", ""))
	w.ready("actor/a1")
	w.count("a1", 1)
}

func restoreShowsItsFailingFetch(w *world) {
	w.apply(egress("p", "a.test"), template("coder", "RESTORE_FETCH=https://skills.test ON_DENIAL=retry", uses("p")),
		template("strict", "RESTORE_FETCH=https://skills.test", uses("p")))
	w.notReady(w.tryCreate("a2", "sandboxtemplate/strict", v1alpha1.StateRunning), v1alpha1.ReasonStartupFetchFailed)
	created := w.background(func() error { return w.tryCreate("a1", coder, v1alpha1.StateRunning) })
	w.await("actor/a1", fetchFailed, v1alpha1.ReasonDenied)
	w.Equal(v1alpha1.ActorStarting, w.actor("a1").Status.Phase)

	w.apply(egress("p", "skills.test"))
	created()
	w.Equal(v1alpha1.ReasonNoFailedFetch, w.condition("actor/a1", fetchFailed).Reason)
	w.resume("a2")
}

func deleteInterruptsAStart(w *world) {
	w.withCoder()
	boot := w.block(standin.Boot, "")
	w.apply(document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: coder}}"))
	w.reached(boot)
	w.remove("actor/a1")
	w.Nil(w.worker.Sandbox("a1"))
	w.Len(w.worker.Records(), 1, "only the build has records")
}
