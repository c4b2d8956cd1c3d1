package suite

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// moveScenarios brings about each cause, for an actor in the phase that the move leaves.
var moveScenarios = map[actor.Cause]func(*world, actor.Move){
	actor.Bound:         whateverTheMove(func(w *world) { w.withSuspended(); w.create(coder, "a2") }),
	actor.ForkFailed:    whateverTheMove(failedForkLeavesNothing),
	actor.Woken:         whateverTheMove(deadSandboxFailsAndResumesFromItsLastSnapshot),
	actor.Started:       whateverTheMove(suspendAndResumeKeepMemory),
	actor.SuspendBegan:  whateverTheMove(idleActorSleepsUntilUsed),
	actor.SnapshotTaken: whateverTheMove(idleActorSleepsUntilUsed),
	actor.SuspendUndone: whateverTheMove(idleSuspendGivesWayToActivity),
	actor.StartFailed:   whateverTheMove(restoreShowsItsFailingFetch),
	actor.StoreOutdated: whateverTheMove(resumeAfterAShutdownWaitsForTheSnapshotThatTheStoreForgot),
	actor.StartWithdrawn: whateverTheMove(func(w *world) {
		unreachable := status.Error(codes.Unavailable, "connection refused")
		w.withCoder()
		w.refuse(standin.Restore, unreachable)
		w.notReady(w.tryCreate("a1", coder, v1alpha1.StateRunning), v1alpha1.ReasonWorkerUnavailable)
		w.apply(createdSuspended)
	}),
	actor.Requested: func(w *world, move actor.Move) {
		w.withWorkIn(move.From)
		w.restartActor("a1")
	},
	actor.RequestUndone: func(w *world, move actor.Move) {
		w.withWorkIn(move.To)
		w.failUpgrade()
	},
	actor.StartedOver: func(w *world, move actor.Move) {
		w.storedIn(move.From, func() {
			w.unbind()
			w.editSpec(func(spec *v1alpha1.ActorSpec) { spec.Attempt++ })
			w.worker.Reboot()
		})
	},
	actor.SandboxEnded: func(w *world, move actor.Move) { w.storedIn(move.From, func() { w.worker.Crash("a1") }) },
	actor.SandboxLost:  func(w *world, move actor.Move) { w.storedIn(move.From, w.worker.Reboot) },
	actor.FoundRunning: func(w *world, move actor.Move) { w.storedIn(move.From, func() {}) },
	actor.NotAdopted: func(w *world, move actor.Move) {
		w.storedIn(move.From, func() {
			w.worker.Report("a1", func(kept *workerv1.ActorStatus) {
				kept.Phase, kept.Reason = workerv1.ActorStatus_FAILED, v1alpha1.ReasonNotAdopted
			})
		})
	},
	actor.Recovered: func(w *world, move actor.Move) {
		w.storedIn(move.From, func() {
			orphan := workerid.NewSnapshot()
			_, err := w.worker.Checkpoint(w.ctx, &workerv1.CheckpointRequest{
				Id: workerid.Actor(w.actor("a1")), Snapshot: orphan, Mode: workerv1.CheckpointRequest_SUSPEND, Owner: w.sandbox("a1").Activation.GetOwner(),
			})
			w.NoError(err)
			state := v1alpha1.StateSuspended
			if move.To == v1alpha1.ActorStarting {
				state = v1alpha1.StateRunning
			}
			if move.From == v1alpha1.ActorPending || move.To == v1alpha1.ActorStarting {
				w.unbind()
			}
			w.editSpec(func(spec *v1alpha1.ActorSpec) { spec.RecoverFrom, spec.State = orphan, state })
		})
	},
}

func whateverTheMove(scenario func(*world)) func(*world, actor.Move) {
	return func(w *world, _ actor.Move) { scenario(w) }
}

// runMoves has the operator make each move of the state table. Package actor shows that it can store no other.
func runMoves(t *testing.T, newStore NewStore) {
	for _, move := range actor.Moves {
		t.Run(fmt.Sprint(move.From, "-", move.To, "-", move.Why), func(t *testing.T) {
			t.Parallel()
			require.Contains(t, moveScenarios, move.Why)
			w := newWorld(t, newStore)
			moveScenarios[move.Why](w, move)
			w.logged(fmt.Sprintf("from=%s to=%s why=%s", move.From, move.To, move.Why))
		})
	}
}

// storedIn starts a1, and restarts the operator with a1 stored in another phase. meanwhile runs while there is none.
func (w *world) storedIn(phase v1alpha1.ActorPhase, meanwhile func()) {
	w.withCoder("a1")
	w.stop()
	stored := w.actor("a1").DeepCopy()
	if stored.Status.Phase = phase; phase == v1alpha1.ActorSuspending {
		stored.Status.PendingSnapshot = &v1alpha1.PendingSnapshot{Name: workerid.NewSnapshot(), Reason: v1alpha1.ReasonIdle}
	}
	w.rewind(stored)
	meanwhile()
	w.start()
}

// unbind leaves a1 as it was before it had a revision.
func (w *world) unbind() {
	stored := w.actor("a1").DeepCopy()
	stored.Status.Revision, stored.Status.SourceUID = "", ""
	w.rewind(stored)
}

func (w *world) editSpec(edit func(*v1alpha1.ActorSpec)) {
	_, err := store.Mutate(w.ctx, w.store, w.actor("a1"), func(actor *v1alpha1.Actor) { edit(&actor.Spec) })
	w.NoError(err)
}
