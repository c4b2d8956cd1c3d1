package suite

import (
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

var orphanedFileTests = []func(*world){
	forgottenFilesAreRecovered,
	forgottenFilesArePruned,
	olderBackupDoesNotOutrankARecoveredSnapshot,
	snapshotThatGoesBackToItsActorLosesNoNewerFiles,
	forgottenCheckpointIsRecovered,
	anotherInstallationsFilesAreCopiedAndLeft,
}

func (w *world) restartWithout(refs ...string) {
	w.stop()
	w.forget(refs...)
	w.start()
}

func forgottenFilesAreRecovered(w *world) {
	w.withWorkIn(v1alpha1.ActorFailed)
	w.restartWithout("actor/a1")
	w.Equal([]string{"FILES a1", "SNAPSHOT a1"}, w.orphans())
	w.Equal([]string{"a1"}, w.recoverAll())
	w.Empty(w.orphans())
	w.resume("a1")
	w.has("a1", "new", 0)
	w.revert("a1", w.checkpoints()[0].Name)
	w.has("a1", "old", 1)
}

func forgottenFilesArePruned(w *world) {
	w.withCoder("a1", "kept")
	w.worker.Write("a1", work, "new")
	w.crash("a1")
	w.restartWithout("actor/a1")
	w.Equal([]string{"FILES a1"}, w.orphans())
	w.prune(false)
	w.Empty(w.orphans())
	w.Len(w.worker.Unsaved(), 1)
}

func olderBackupDoesNotOutrankARecoveredSnapshot(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.worker.Write("a1", work, "old")
	w.worker.BackUp("a1")
	w.worker.Write("a1", work, "new")
	w.suspend("a1")
	w.restartWithout("actor/a1")
	w.Equal([]string{"SNAPSHOT a1"}, w.orphans())
	w.recoverAll()
	w.resume("a1")
	w.has("a1", "new", 1)
}

func snapshotThatGoesBackToItsActorLosesNoNewerFiles(w *world) {
	w.withCoder("a1")
	backup := w.actor("a1")
	w.worker.Write("a1", work, "old")
	w.apply(template("coder", "VERSION=2"))
	w.takeCheckpoint("a1", "holds-the-revision")
	w.upgrade("a1")
	w.suspend("a1")
	w.resume("a1")
	w.worker.Write("a1", work, "new")
	w.stop()
	w.worker.Reboot()
	w.editSpec(func(spec *v1alpha1.ActorSpec) { spec.Request = nil })
	w.rewind(backup)
	w.start()
	w.awaitPhase("a1", v1alpha1.ActorFailed)
	w.recoverAll()
	w.resume("a1")
	w.has("a1", "new", 0)
	w.Equal("2", w.sandbox("a1").Env("VERSION"))
}

func forgottenCheckpointIsRecovered(w *world) {
	w.withWorkIn(v1alpha1.ActorRunning)
	w.takeCheckpoint("a1", "c")
	w.awaitSnapshots(1)
	w.worker.Write("a1", work, "newest")
	w.crash("a1")
	w.restartWithout("checkpoint/c", "actor/a1")
	w.recoverAll()
	w.Empty(w.orphans())
	w.resume("a1")
	w.has("a1", "newest", 0)
	w.revert("a1", "c")
	w.has("a1", "new", 1)
}

func anotherInstallationsFilesAreCopiedAndLeft(w *world) {
	w.withCoder("a1")
	w.worker.Write("a1", work, "theirs")
	w.crash("a1")
	theirs := w.worker.Unsaved()
	w.config.Root = []byte("another root")
	w.restartWithout("actor/a1")
	w.prune(false)
	w.Equal([]string{"a1"}, w.recoverAll())
	w.Empty(w.recoverAll())
	w.resume("a1")
	w.has("a1", "theirs", 0)
	w.remove("actor/a1")
	w.Equal(theirs, w.worker.Unsaved())
}
