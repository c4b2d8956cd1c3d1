package suite

import (
	"context"
	"testing"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// failedPair is pair with "a" failed. Its file is "new" on the first worker, and "backed up" in the shared store.
func (c *cluster) failedPair() (first, second *standin.Worker) {
	first, second = c.pair()
	first.Write("a", work, "backed up")
	first.BackUp("a")
	first.Write("a", work, "new")
	first.Crash("a")
	c.awaitPhase("a", v1alpha1.ActorFailed)
	return first, second
}

func (c *cluster) hasFileOn(worker, content string) {
	c.Helper()
	c.runsOn("a", worker)
	c.Equal(content, c.workers[worker].Read("a", work))
}

// announceAndWait returns once the operator has heard what a worker says of itself.
func (c *cluster) announceAndWait(name string, info *workerv1.WorkerInfo) {
	c.workers[name].Announce(info)
	c.depose()
	c.elect()
	c.NoError(c.set.AwaitContact(c.ctx))
}

func TestUnsavedFilesTieAnActorToItsWorker(t *testing.T) {
	c := newCluster(t)
	first, _ := c.failedPair()
	c.create(app, "b")
	c.cut("first")
	c.Contains(c.notReady(c.tryResume("a"), v1alpha1.ReasonWorkerUnavailable), "worker first has the actor's newest files")
	first.Cut(false)
	c.hasFileOn("first", "new")

	first.Write("a", work, "newer")
	first.Reboot()
	c.await("actor/a", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonFilesKept)
	c.hasFileOn("first", "newer")
	c.Zero(first.Calls(standin.SaveFiles))
}

func TestAnActorWhoseWorkerIsGoneStartsFromItsBackup(t *testing.T) {
	c := newCluster(t)
	c.failedPair()
	c.resume("a")
	c.removeWorker("first")
	c.Contains(c.await("actor/a", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonRolledBack).Message, "as of the backup from 2")
	c.await("actor/a", restored, v1alpha1.ReasonBootedOnBackup)
	c.hasFileOn("second", "backed up")
}

func TestAFailedActorWhoseWorkerIsGoneSaysSoWhenItStarts(t *testing.T) {
	c := newCluster(t)
	c.failedPair()
	c.removeWorker("first")
	c.resume("a")
	c.Contains(c.await("actor/a", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonRolledBack).Message, "worker first was lost")
	c.hasFileOn("second", "backed up")
}

func TestTheBackupOfAStartWhoseAnswerWasLostCounts(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.suspend("a")
	first.Inject(standin.Boot, func(context.Context, string) error {
		first.Write("a", work, "unheard of")
		first.BackUp("a")
		first.Cut(true)
		return nil
	})
	c.notReady(c.tryResume("a"), v1alpha1.ReasonWorkerUnavailable)
	c.removeWorker("first")
	c.hasFileOn("second", "unheard of")
}

func TestFilesMoveFromAWorkerThatCannotRunTheirActor(t *testing.T) {
	for name, obstruct := range map[string]func(*cluster) (to string){
		"full": func(c *cluster) string {
			c.create(app, "b")
			c.runsOn("b", "first")
			c.announceAndWait("first", &workerv1.WorkerInfo{MaxActors: 1})
			return "second"
		},
		"draining": func(c *cluster) string {
			c.announceAndWait("first", &workerv1.WorkerInfo{Draining: true})
			return "second"
		},
		"in another pool": func(c *cluster) string {
			c.addWorker(c.addPool(ns, "special"), "third", 0)
			c.apply(template("app", "", uses("p"), "workerPoolRef: {name: special}"))
			return "third"
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			first, _ := c.failedPair()
			to := obstruct(c)
			first.Inject(standin.SaveFiles, func(context.Context, string) error { return errDiskFull })
			c.Contains(c.notReady(c.tryResume("a"), v1alpha1.ReasonNoCapacity), "no space left")
			first.Inject(standin.SaveFiles, nil)
			c.hasFileOn(to, "new")
		})
	}
}

func TestFilesThatCannotMoveWaitForRoom(t *testing.T) {
	c := newCluster(t)
	first, _ := c.failedPair()
	c.removeWorker("second")
	c.create(app, "b")
	c.announceAndWait("first", &workerv1.WorkerInfo{MaxActors: 1})
	c.Contains(c.notReady(c.tryResume("a"), v1alpha1.ReasonNoCapacity), "has the actor's newest files and is full")
	c.suspend("b")
	c.hasFileOn("first", "new")
	c.restartActor("a")
	c.Zero(first.Calls(standin.SaveFiles))
}

func TestAResumePrefersTheLastWorker(t *testing.T) {
	c := newCluster(t)
	c.pair()
	c.removeWorker("second")
	c.createMany(app, "many", 12, v1alpha1.StateRunning)
	c.addWorker(c.key("workerpool/general"), "empty", 0)
	c.suspend("a")
	c.resume("a")
	c.runsOn("a", "first")
}

func TestARescueChoosesAWorkerAndTiesTheActorToIt(t *testing.T) {
	c := newCluster(t)
	c.failedPair()
	c.Equal("new", c.finish(c.exec("a", "cat", work), ""))
	c.NoError(c.tryFork("a", "fork", nil))
	c.Equal("new", c.finish(c.exec("fork", "cat", work), ""))
	c.remove("actor/fork")

	c.removeWorker("first")
	c.Equal("backed up", c.finish(c.exec("a", "cat", work), ""))
	c.finish(c.exec("a", "tee", work), "mended")
	c.addWorker(c.key("workerpool/general"), "better", 0)
	c.resume("a")
	c.hasFileOn("second", "mended")
}

func TestRecoveredFilesAreTheNewestOnAnyWorker(t *testing.T) {
	c := newCluster(t)
	c.failedPair()
	c.depose()
	c.forget("actor/a")
	c.elect()
	c.NoError(c.set.AwaitContact(c.ctx))
	c.recoverAll()
	c.resume("a")
	c.hasFileOn("first", "new")
}

func TestNoActorBootsOnAWorkerOfTheFirstRelease(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	first.Write("a", work, "new")
	first.KeepFilesInMemory("a")
	old := c.members["first"]
	old.WritesPlain = true
	c.members["first"] = old
	c.depose()
	c.elect()
	c.restartActor("a")
	c.hasFileOn("second", "new")
}
