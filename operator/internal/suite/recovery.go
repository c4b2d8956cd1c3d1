package suite

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var recoveryTests = []func(*world){
	shutdownKeepsMemoryForTheNextOperator,
	shutdownNamesActorsThatItCouldNotSuspend,
	lostSandboxesGoBackToASnapshot,
	unreachableWorkerIsReportedAndRetried,
	interruptedSuspendIsFinished,
	interruptedForkIsFinished,
}

func shutdownKeepsMemoryForTheNextOperator(w *world) {
	w.withCoder("running", "asleep")
	w.count("running", 1)
	w.suspend("asleep")
	boot := w.block(standin.Boot, "")
	w.apply(template("coder", "EDIT=1"))
	w.reached(boot)

	w.NoError(w.operator.Load().Shutdown(w.ctx))
	w.Nil(w.worker.Sandbox("running"))
	w.Nil(w.worker.Sandbox(w.source(coder).LatestRevision))
	w.Equal(v1alpha1.StateRunning, w.actor("running").Spec.State)
	_, err := w.client.List(w.ctx, v1alpha1.KindActor, "")
	w.ErrorContains(err, "shutting down")

	boot.open()
	w.worker.Reboot()
	w.start()
	w.ready("actor/running")
	w.ready(coder)
	w.count("running", 2)
	w.Nil(w.worker.Sandbox("asleep"))
}

func shutdownNamesActorsThatItCouldNotSuspend(w *world) {
	w.withCoder("a1")
	w.refuse(standin.Checkpoint, status.Error(codes.Internal, "no space left on device"))
	err := w.operator.Load().Shutdown(w.ctx)
	w.ErrorContains(err, "actor/a1")
	w.ErrorContains(err, "no space left")
}

func lostSandboxesGoBackToASnapshot(w *world) {
	w.withCoder("a1")
	for round, reboot := range []func(){
		w.worker.Reboot,
		func() { w.stop(); w.worker.Reboot(); w.start() },
	} {
		w.count("a1", 1)
		reboot()
		w.eventually("it runs again", func() bool { return w.actor("a1").Status.Activations == int64(round)+2 })
		w.Contains(w.await("actor/a1", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonRolledBack).Message, "golden snapshot")
		w.apply(egress("p", "b.test"))
	}
}

func unreachableWorkerIsReportedAndRetried(w *world) {
	w.withCoder()
	w.refuse(standin.Restore, status.Error(codes.Unavailable, "connection refused"))
	w.notReady(w.tryCreate("a1", coder, v1alpha1.StateRunning), v1alpha1.ReasonWorkerUnavailable)
	w.worker.Inject(standin.Restore, nil)
	w.ready("actor/a1")
}

func (w *world) checkpoint(name, snapshot string, mode workerv1.CheckpointRequest_Mode) {
	w.Helper()
	_, err := w.worker.Checkpoint(w.ctx, &workerv1.CheckpointRequest{Id: workerid.Actor(w.actor(name)), Snapshot: snapshot, Mode: mode})
	w.NoError(err)
}

// Each actor is left as a crash at one step of a suspend would leave it.
func interruptedSuspendIsFinished(w *world) {
	steps := map[string]func(snapshot string){
		"intent":    func(string) {},
		"published": func(snapshot string) { w.checkpoint("published", snapshot, workerv1.CheckpointRequest_FORK) },
		"ended":     func(snapshot string) { w.checkpoint("ended", snapshot, workerv1.CheckpointRequest_SUSPEND) },
		"died":      func(string) { w.worker.Crash("died") },
	}
	w.withCoder("intent", "published", "ended", "died")
	for name := range steps {
		w.count(name, 1)
	}
	w.stop()
	for name, step := range steps {
		pending := &v1alpha1.PendingSnapshot{Name: workerid.NewSnapshot(), Reason: v1alpha1.ReasonRequested}
		_, err := store.Mutate(w.ctx, w.store, w.actor(name), func(a *v1alpha1.Actor) { a.Spec.State = v1alpha1.StateSuspended })
		w.NoError(err)
		_, err = store.MutateStatus(w.ctx, w.store, w.actor(name), func(a *v1alpha1.Actor) {
			a.Status.Phase, a.Status.PendingSnapshot = v1alpha1.ActorSuspending, pending
		})
		w.NoError(err)
		step(pending.Name)
	}
	w.start()
	w.awaitPhase("died", v1alpha1.ActorFailed)
	for _, name := range []string{"intent", "published", "ended"} {
		w.awaitPhase(name, v1alpha1.ActorSuspended)
		w.count(name, 2)
	}
	w.eventually("each actor has one snapshot", func() bool { return len(w.actorSnapshots()) == 3 })
}

func interruptedForkIsFinished(w *world) {
	w.withCoder("parent")
	w.count("parent", 1)
	w.stop()
	parent := w.actor("parent").Status
	for _, name := range []string{"intent", "published"} {
		_, err := w.store.Create(w.ctx, w.parse(document(v1alpha1.KindActor, name, "spec: {forkFrom: parent}"))[0])
		w.NoError(err)
		_, err = store.MutateStatus(w.ctx, w.store, w.actor(name), func(a *v1alpha1.Actor) {
			a.Status = v1alpha1.ActorStatus{
				Phase: v1alpha1.ActorPending, Revision: parent.Revision, SourceUID: parent.SourceUID,
				PendingSnapshot: &v1alpha1.PendingSnapshot{Name: workerid.NewSnapshot()},
			}
		})
		w.NoError(err)
	}
	w.checkpoint("parent", w.actor("published").Status.PendingSnapshot.Name, workerv1.CheckpointRequest_FORK)
	w.worker.Change("parent", func(s *standin.Sandbox) { s.Memory = 10 })
	w.start()
	w.ready("actor/intent")
	w.ready("actor/published")
	w.count("intent", 11)
	w.count("published", 2)
}
