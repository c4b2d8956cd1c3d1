package suite

import (
	"context"

	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
)

var restartTests = []func(*world){
	restartNeedsNoSnapshot,
	restartOvertakesAStartThatHangs,
	restartCarriesOverFilesThatAreInMemory,
	upgradeKeepsTheFilesAndListsConflicts,
	upgradeOnTheSameRevisionCanBeUndone,
	requestSaysThatItsSandboxCannotBeEnded,
	upgradeOfAFailedActorKeepsItsMemory,
	failedUpgradePutsARunningActorBack,
	failedUpgradePutsASuspendedActorBack,
	failedUpgradePutsAFailedActorBack,
	upgradeThatCannotBeginChangesNothing,
	upgradeOutlastsTheOperator,
	suspendDuringAnUpgradeFollowsIt,
	laterRequestUndoesAnUpgradeThatHangs,
	requestIsCarriedOutOnce,
}

func (w *world) tryRestart(name string, upgrade bool) error {
	_, err := w.client.Restart(w.ctx, ns, name, upgrade)
	return err
}

func (w *world) restartActor(name string) {
	w.Helper()
	w.NoError(w.tryRestart(name, false))
}

func (w *world) upgrade(name string) *v1alpha1.Actor {
	w.Helper()
	actor, err := w.client.Restart(w.ctx, ns, name, true)
	w.NoError(err)
	return actor
}

// ask stores a request for a1 as kubectl would, and does not wait.
func (w *world) ask(action v1alpha1.Action, serial int64) {
	w.editSpec(func(spec *v1alpha1.ActorSpec) {
		spec.Request = &v1alpha1.ActorRequest{Action: action, Serial: serial, ActorUID: w.actor("a1").UID}
	})
}

func (w *world) awaitRequest(serial int64) *v1alpha1.RequestStatus {
	w.Helper()
	w.eventually("the request has an outcome", func() bool {
		last := w.actor("a1").Status.LastRequest
		return last != nil && last.Serial == serial && !last.UnderWay()
	})
	return w.actor("a1").Status.LastRequest
}

func restartNeedsNoSnapshot(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.refuse(standin.Checkpoint, errDiskFull)
	w.refuse(standin.SaveFiles, errDiskFull)
	w.restartActor("a1")
	w.has("a1", "new", 0)
	w.Empty(w.condition("actor/a1", v1alpha1.ConditionWorkerLost))

	w.worker.Inject(standin.Checkpoint, nil)
	w.count("a1", 1)
	w.suspend("a1")
	w.worker.DamageMemory(w.actor("a1").Status.Snapshot)
	w.Contains(w.notReady(w.tryResume("a1"), v1alpha1.ReasonRestoreFailed), "`sluice restart a1`")
	w.restartActor("a1")
	w.has("a1", "new", 0)
	w.Empty(w.checkpoints())
}

func restartOvertakesAStartThatHangs(w *world) {
	w.withWorkIn(v1alpha1.ActorSuspended)
	restore := w.block(standin.Restore, "a1")
	resumed := w.background(func() error { return w.tryResume("a1") })
	w.reached(restore)
	w.restartActor("a1")
	resumed()
	w.has("a1", "new", 0)
}

func restartCarriesOverFilesThatAreInMemory(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.worker.KeepFilesInMemory("a1")
	w.refuse(standin.Checkpoint, errDiskFull)
	w.Contains(w.notReady(w.tryRestart("a1", false), v1alpha1.ReasonSuspendFailed), "no space left")
	w.count("a1", 2)
	w.worker.Inject(standin.Checkpoint, nil)
	w.restartActor("a1")
	w.has("a1", "new", 0)
}

func upgradeKeepsTheFilesAndListsConflicts(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	build := w.block(standin.Boot, "coder")
	w.apply(template("coder", "SHIPS="+work, uses("p")))
	upgraded := w.background(func() error { return w.tryRestart("a1", true) })
	w.reached(build)
	build.open()
	upgraded()
	status := w.actor("a1").Status
	w.Equal(w.source(coder).LatestRevision, status.Revision)
	w.Equal([]string{work}, status.LastRequest.Conflicts)
	w.False(w.sandbox("a1").Workload.GetSameArtifacts())
	w.has("a1", "new", 0)
	w.apply(egress("p", "b.test"))
	w.True(w.reaches("a1", "b.test"))

	// The last snapshot has the memory of the revision before.
	w.crash("a1")
	w.resume("a1")
	w.Equal(work, w.sandbox("a1").Env("SHIPS"))
	w.count("a1", 1)
	w.suspend("a1")
	w.count("a1", 2)
	w.eventually("the old revision goes", func() bool { return len(w.store.List(v1alpha1.KindRevision, ns)) == 1 })
	w.Contains(w.upgrade("a1").Status.LastRequest.Message, "already")
	w.True(w.sandbox("a1").Workload.GetSameArtifacts())
}

func upgradeOnTheSameRevisionCanBeUndone(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.count("a1", 2)
	w.upgrade("a1")
	w.has("a1", "new", 0)
	// The old memory has the old runsc, so only a revert returns to it.
	w.crash("a1")
	w.resume("a1")
	w.has("a1", "new", 0)
	w.revert("a1", "")
	w.has("a1", "new", 2)
}

func requestSaysThatItsSandboxCannotBeEnded(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.refuse(standin.Terminate, errDiskFull)
	w.notReady(w.tryRestart("a1", false), v1alpha1.ReasonWorkerUnavailable)
	w.worker.Inject(standin.Terminate, nil)
	w.Equal(v1alpha1.RequestSucceeded, w.awaitRequest(1).Phase)
	w.Empty(w.actor("a1").Status.LastRequest.Reason)
	w.has("a1", "new", 0)
}

func upgradeOfAFailedActorKeepsItsMemory(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.apply(template("coder", "VERSION=2"))
	w.upgrade("a1")
	w.has("a1", "new", 0)
	w.Equal("2", w.sandbox("a1").Env("VERSION"))
	w.Len(w.checkpoints(), 1)
}

// failUpgrade gives a1 a revision that cannot boot on its files, and requires that it is then as it was.
func (w *world) failUpgrade() {
	before := w.actor("a1").Status
	w.apply(template("coder", "EXIT_IF="+work))
	w.ready(coder)
	w.worker.Inject(standin.Boot, func(context.Context, string) error {
		if w.worker.Sandbox("a1").Env("EXIT_IF") != "" {
			w.worker.Write("a1", work, "half migrated")
		}
		return nil
	})
	w.Contains(w.notReady(w.tryRestart("a1", true), v1alpha1.ReasonContainerExited), "goes back to revision "+before.Revision)
	after := w.actor("a1").Status
	w.Equal(before.Revision, after.Revision)
	w.Equal(before.Phase, after.Phase)
	w.Equal(before.ExitCode, after.ExitCode)
}

func failedUpgradePutsARunningActorBack(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.count("a1", 2)
	w.failUpgrade()
	w.has("a1", "new", 2)
	w.awaitSnapshots(1)
}

func failedUpgradePutsASuspendedActorBack(w *world) {
	w.withWorkIn(v1alpha1.ActorSuspended)
	w.failUpgrade()
	w.count("a1", 2)
	w.has("a1", "new", 2)
}

func failedUpgradePutsAFailedActorBack(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.failUpgrade()
	w.resume("a1")
	w.has("a1", "new", 0)
}

func upgradeThatCannotBeginChangesNothing(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.apply(template("coder", "EXIT=1"))
	w.Contains(w.notReady(w.tryRestart("a1", true), v1alpha1.ReasonContainerExited), "the newest revision")

	w.apply(template("coder", "VERSION=2"))
	w.ready(coder)
	w.refuse(standin.Checkpoint, errDiskFull)
	w.notReady(w.tryRestart("a1", true), v1alpha1.ReasonSuspendFailed)
	w.count("a1", 2)

	w.crash("a1")
	w.refuse(standin.SaveFiles, errDiskFull)
	w.notReady(w.tryRestart("a1", true), v1alpha1.ReasonSnapshotFailed)
	w.remove(coder)
	w.notReady(w.tryRestart("a1", true), v1alpha1.ReasonReferenceNotFound)
	w.resume("a1")
	w.has("a1", "new", 0)
}

// withHeldUpgrade returns once a1 is booting a new revision, which it does until the gate opens.
func (w *world) withHeldUpgrade() *gate {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.apply(template("coder", "VERSION=2"))
	w.ready(coder)
	run := w.block(standin.Run, "a1")
	w.ask(v1alpha1.ActionUpgrade, 1)
	w.reached(run)
	return run
}

func upgradeOutlastsTheOperator(w *world) {
	run := w.withHeldUpgrade()
	w.stop()
	run.open()
	w.start()
	w.Equal(v1alpha1.RequestSucceeded, w.awaitRequest(1).Phase)
	w.Equal("2", w.sandbox("a1").Env("VERSION"))
	w.has("a1", "new", 0)
}

func suspendDuringAnUpgradeFollowsIt(w *world) {
	run := w.withHeldUpgrade()
	w.stop()
	w.editSpec(func(spec *v1alpha1.ActorSpec) { spec.State = v1alpha1.StateSuspended })
	run.open()
	w.start()
	w.Equal(v1alpha1.RequestSucceeded, w.awaitRequest(1).Phase)
	w.awaitPhase("a1", v1alpha1.ActorSuspended)
}

func laterRequestUndoesAnUpgradeThatHangs(w *world) {
	w.withHeldUpgrade()
	w.ask(v1alpha1.ActionRevert, 2)
	w.Equal(v1alpha1.RequestSucceeded, w.awaitRequest(2).Phase)
	w.Empty(w.sandbox("a1").Env("VERSION"))
	w.has("a1", "new", 1)
}

func requestIsCarriedOutOnce(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.revert("a1", "")
	reverted := w.actor("a1").DeepCopy()
	manifest, err := yaml.Marshal(reverted)
	w.NoError(err)
	w.restartActor("a1")
	w.worker.Write("a1", work, "newest")
	w.Equal(servicev1.Applied_UNCHANGED, w.apply(string(manifest))[0].Result)

	// kubectl does store an old manifest, and one that was copied from another actor.
	for _, request := range []v1alpha1.ActorRequest{*reverted.Spec.Request, {Action: v1alpha1.ActionRevert, Serial: 9, ActorUID: "another"}} {
		w.editSpec(func(spec *v1alpha1.ActorSpec) { spec.Request = &request })
		w.ready("actor/a1")
		w.has("a1", "newest", 0)
	}
	w.restartActor("a1")
}
