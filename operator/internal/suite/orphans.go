package suite

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var orphanTests = []func(*world){
	forgottenActorsAreKeptWithoutEgressAndRecovered,
	pruneDeletesOrphansAndNothingElse,
	runningSandboxOutranksWhateverPhaseIsStored,
	actorWaitsForTheSnapshotThatTheStoreForgot,
	resumeAfterAShutdownWaitsUntilTheSnapshotsCanBeListed,
	resumeAfterAShutdownWaitsForASlowListing,
	normalStartOutlastsAFailingListing,
	jobWhoseLaunchTheStoreForgotDoesNotRunTwice,
	recoveryReplacesNoNewerWork,
	lostSourceIsMadeAgainWithoutItsGrants,
	anotherInstallationsSnapshotIsDeletedOnlyOnRequest,
	orphanIsNotGivenToAnotherNamespace,
	anotherInstallationsWorkReplacesNoSnapshot,
	orphanOutlivesAShutdownAsASnapshot,
	suspendedOrphanNamesItsInstallation,
	shutdownEndsNoSandboxThatIsYetToBeAdopted,
	discardedSnapshotIsDeletedAfterACrash,
	failedDeletionIsFinishedAfterItsActorHasGone,
}

// deletions outlasts the operators of a world, as its store does.
type deletions struct {
	mu    sync.Mutex
	names []string
}

func (d *deletions) Deletions(context.Context) ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.names, nil
}

func (d *deletions) SetDeletions(_ context.Context, names []string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.names = names
	return nil
}

func (w *world) logged(text string) {
	w.Helper()
	w.eventually("the log says "+text, func() bool { return strings.Contains(w.log.String(), text) })
}

// forget takes objects out of the store as a restore of an older one would. The operator must be stopped.
func (w *world) forget(refs ...string) {
	w.Helper()
	for _, ref := range refs {
		obj, err := store.Mutate(w.ctx, w.store, w.store.Get(w.key(ref)), store.Unhold)
		w.NoError(err)
		w.NoError(w.store.Delete(w.ctx, w.key(ref), obj.GetUID()))
	}
}

// rewind gives an actor an earlier status. The operator must be stopped.
func (w *world) rewind(earlier *v1alpha1.Actor) {
	w.Helper()
	_, err := store.MutateStatus(w.ctx, w.store, earlier, func(actor *v1alpha1.Actor) {
		actor.Status = *earlier.Status.DeepCopy()
		actor.Status.ObservedGeneration = actor.Generation
	})
	w.NoError(err)
}

// orphans returns "KIND ACTOR" for each.
func (w *world) orphans() (lines []string) {
	w.Helper()
	found, err := w.client.Service.ListOrphans(w.ctx, &servicev1.ListOrphansRequest{})
	w.NoError(err)
	for _, orphan := range found.GetOrphans() {
		lines = append(lines, fmt.Sprint(orphan.Kind, " ", orphan.Actor))
	}
	return lines
}

// recoverAll returns the names of the actors that it made or restored.
func (w *world) recoverAll() (names []string) {
	w.Helper()
	response, err := w.client.Service.RecoverOrphans(w.ctx, &servicev1.RecoverOrphansRequest{Namespace: ns})
	w.NoError(err)
	for _, outcome := range response.GetOutcomes() {
		w.False(outcome.Failed, outcome.Note)
		if outcome.Done {
			names = append(names, outcome.Orphan.Actor)
		}
	}
	return names
}

func (w *world) prune(otherInstallations bool) {
	w.Helper()
	response, err := w.client.Service.PruneOrphans(w.ctx, &servicev1.PruneOrphansRequest{OtherInstallations: otherInstallations})
	outcomes := response.GetOutcomes()
	w.NoError(err)
	w.False(slices.ContainsFunc(outcomes, func(o *servicev1.OrphanOutcome) bool { return o.Failed }), "%+v", outcomes)
}

// withOrphans leaves the actor "kept", and as orphans "running", which has a snapshot too, and "asleep". Each has served one request.
func (w *world) withOrphans() {
	w.withCoder("kept", "running", "asleep")
	for _, name := range []string{"kept", "running", "asleep"} {
		w.count(name, 1)
		w.suspend(name)
	}
	w.resume("running")
	w.stop()
	w.forget("actor/running", "actor/asleep")
	w.start()
	w.logged("keeping orphans")
}

func forgottenActorsAreKeptWithoutEgressAndRecovered(w *world) {
	w.withOrphans()
	w.ElementsMatch([]string{"SANDBOX running", "SNAPSHOT running", "SNAPSHOT asleep"}, w.orphans())
	w.eventually("the orphan has no egress", func() bool { return !w.reaches("running", "a.test") })

	restores := w.worker.Calls(standin.Restore)
	w.ElementsMatch([]string{"running", "asleep"}, w.recoverAll())
	w.Equal(restores, w.worker.Calls(standin.Restore), "the sandbox is taken over as it runs")
	w.True(w.reaches("running", "a.test"))
	w.count("running", 2)
	w.count("asleep", 2)
	w.Empty(w.orphans())
	w.Empty(w.recoverAll())

	w.apply(egress("p", "b.test"))
	w.False(w.reaches("running", "a.test"))
	w.remove("actor/running")
	w.remove("actor/asleep")
	w.Len(w.actorSnapshots(), 1)
	w.Len(w.worker.Records(), 2, "the build and the kept actor have records")
}

func pruneDeletesOrphansAndNothingElse(w *world) {
	w.withOrphans()
	w.resume("kept")
	w.checkpoint("kept", "anothers", workerv1.CheckpointRequest_FORK)
	w.prune(false)
	w.Empty(w.orphans())
	w.Nil(w.worker.Sandbox("running"))
	golden := store.Get[*v1alpha1.Revision](w.store, w.key("revision/"+w.actor("kept").Status.Revision)).Status.Snapshot
	w.ElementsMatch([]string{"anothers", golden, w.actor("kept").Status.Snapshot}, w.worker.Snapshots())
	w.Len(w.worker.Records(), 2, "the build and the kept actor have records")
	w.count("kept", 2)
}

func runningSandboxOutranksWhateverPhaseIsStored(w *world) {
	w.withCoder("a1")
	w.suspend("a1")
	served := 0
	for _, phase := range []v1alpha1.ActorPhase{v1alpha1.ActorSuspended, v1alpha1.ActorStarting, v1alpha1.ActorFailed} {
		served++
		w.count("a1", served)
		w.stop()
		earlier := w.actor("a1").DeepCopy()
		earlier.Status.Phase = phase
		w.rewind(earlier)
		w.start()
		w.awaitPhase("a1", v1alpha1.ActorRunning)
	}
	w.count("a1", served+1)
}

// withLaterSnapshot leaves a1 stored as running from the golden snapshot, though it served a request and was suspended.
func (w *world) withLaterSnapshot() {
	w.withCoder("a1")
	earlier := w.actor("a1")
	w.count("a1", 1)
	w.suspend("a1")
	w.stop()
	_, err := store.Mutate(w.ctx, w.store, earlier, func(actor *v1alpha1.Actor) { actor.Spec = earlier.Spec })
	w.NoError(err)
	w.rewind(earlier)
	w.start()
	w.awaitPhase("a1", v1alpha1.ActorFailed)
}

func actorWaitsForTheSnapshotThatTheStoreForgot(w *world) {
	w.withLaterSnapshot()
	w.Contains(w.condition("actor/a1", v1alpha1.ConditionReady).Message, "`sluice recover`")
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 2)
	w.Empty(w.orphans())
}

// withBackupAfterAShutdown leaves no operator, and a1 stored as it was at the shutdown before the last.
func (w *world) withBackupAfterAShutdown() {
	w.withCoder("a1")
	w.count("a1", 1)
	w.NoError(w.operator.Load().Shutdown(w.ctx))
	backup := w.actor("a1")
	w.start()
	w.count("a1", 2)
	// The backup's snapshot outlasts the next shutdown, which leaves its deletion to the next operator.
	w.NoError(w.operator.Load().Shutdown(w.ctx))
	w.Contains(w.worker.Snapshots(), backup.Status.Snapshot)
	w.rewind(backup)
}

func resumeAfterAShutdownWaitsForTheSnapshotThatTheStoreForgot(w *world) {
	w.withBackupAfterAShutdown()
	restores := w.worker.Calls(standin.Restore)
	w.start()
	w.Equal(http.StatusServiceUnavailable, w.request(hostOf("a1")).status)
	w.awaitPhase("a1", v1alpha1.ActorFailed)
	w.Contains(w.condition("actor/a1", v1alpha1.ConditionReady).Message, "`sluice recover`")
	w.Equal(restores, w.worker.Calls(standin.Restore))
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 3)
}

// unlistable is a worker whose snapshots cannot be listed until listable is set.
type unlistable struct {
	workerv1.WorkerClient
	listable atomic.Bool
}

func (u *unlistable) List(ctx context.Context, request *workerv1.ListRequest, options ...grpc.CallOption) (*workerv1.ListResponse, error) {
	if !u.listable.Load() {
		return nil, status.Error(codes.Unavailable, "the bucket is down")
	}
	return u.WorkerClient.List(ctx, request, options...)
}

// startUnlistable starts an operator that cannot list snapshots, and requires that each actor then waits.
func (w *world) startUnlistable(actors ...string) *unlistable {
	worker := &unlistable{WorkerClient: w.worker.Client}
	w.config.Platform = operator.Machine("stand-in", worker)
	w.start()
	for _, name := range actors {
		suspended := func() metav1.Condition { return w.condition("actor/"+name, v1alpha1.ConditionSuspended) }
		w.eventually("the search has ended", func() bool { return suspended().Reason != v1alpha1.ReasonShutdown })
		w.Equal(v1alpha1.ReasonSnapshotStoreUnavailable, suspended().Reason)
		w.Contains(suspended().Message, "the bucket is down")
	}
	return worker
}

func resumeAfterAShutdownWaitsUntilTheSnapshotsCanBeListed(w *world) {
	w.withBackupAfterAShutdown()
	restores := w.worker.Calls(standin.Restore)
	w.startUnlistable("a1").listable.Store(true)
	w.awaitPhase("a1", v1alpha1.ActorFailed)
	w.Equal(restores, w.worker.Calls(standin.Restore))
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 3)
}

// slowListing is a worker that lists its snapshots once open is closed.
type slowListing struct {
	workerv1.WorkerClient
	open chan struct{}
}

func (s slowListing) List(ctx context.Context, request *workerv1.ListRequest, options ...grpc.CallOption) (*workerv1.ListResponse, error) {
	if err := standin.Until(ctx, s.open); err != nil {
		return nil, err
	}
	return s.WorkerClient.List(ctx, request, options...)
}

func resumeAfterAShutdownWaitsForASlowListing(w *world) {
	w.withBackupAfterAShutdown()
	worker := slowListing{w.worker.Client, make(chan struct{})}
	w.config.Platform = operator.Machine("stand-in", worker)
	w.start()
	suspended := func() string { return w.condition("actor/a1", v1alpha1.ConditionSuspended).Reason }
	w.eventually("the wait for the search has ended", func() bool { return suspended() != v1alpha1.ReasonShutdown })
	w.Equal(v1alpha1.ReasonSnapshotStoreUnavailable, suspended())
	close(worker.open)
	w.awaitPhase("a1", v1alpha1.ActorFailed)
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 3)
}

func normalStartOutlastsAFailingListing(w *world) {
	w.withSuspended()
	w.count("a1", 1)
	w.create(coder, "requested", "resumed", "unused")
	w.NoError(w.operator.Load().Shutdown(w.ctx))
	worker := w.startUnlistable("a1", "requested", "resumed", "unused")
	w.count("requested", 1)
	w.resume("resumed")
	w.suspend("a1")
	w.Equal(v1alpha1.ReasonRequested, w.condition("actor/a1", v1alpha1.ConditionSuspended).Reason)
	worker.listable.Store(true)
	w.ready("actor/unused")
}

func jobWhoseLaunchTheStoreForgotDoesNotRunTwice(w *world) {
	const job = "agentsandbox/j"
	w.apply(document(v1alpha1.KindAgentSandbox, "j", "spec: {image: example.com/j}"))
	w.ready(job)
	w.stop()
	_, err := store.MutateStatus(w.ctx, w.store, store.Get[*v1alpha1.AgentSandbox](w.store, w.key(job)), func(job *v1alpha1.AgentSandbox) {
		job.Status.Launched, job.Status.Phase, job.Status.Conditions = false, v1alpha1.SandboxPending, nil
	})
	w.NoError(err)
	w.start()
	w.ready(job)
	w.Equal(1, w.worker.Calls(standin.Run))
}

func recoveryReplacesNoNewerWork(w *world) {
	w.withLaterSnapshot()
	w.resume("a1")
	for n := range 3 {
		w.count("a1", n+1)
	}
	w.suspend("a1")
	w.Equal([]string{"a1-recovered"}, w.recoverAll())
	w.count("a1", 4)
	w.count("a1-recovered", 2)
}

func lostSourceIsMadeAgainWithoutItsGrants(w *world) {
	w.withHelper()
	w.count("a1", 1)
	w.stop()
	w.forget("revision/"+w.actor("a1").Status.Revision, "actor/a1", helper)
	w.start()
	w.Equal([]string{"a1"}, w.recoverAll())
	w.True(w.reaches("a1", "llm.test/v1/chat"), "pinned access")
	w.False(w.reaches("a1", "a.test"))
	w.apply(agent("helper", pinnedModel, uses("p")))
	w.True(w.reaches("a1", "a.test"))
	w.suspend("a1")
	w.count("a1", 2)
	w.NotContains(w.orphans(), "GOLDEN_SNAPSHOT ")
}

func anotherInstallationsSnapshotIsDeletedOnlyOnRequest(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.suspend("a1")
	theirs := w.actor("a1").Status.Snapshot
	w.stop()
	w.forget("actor/a1")
	w.config.Root = []byte("another root")
	w.start()

	w.prune(false)
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 2)
	w.suspend("a1")
	w.eventually("the actor has given it up", func() bool { return len(w.actor("a1").Status.Discarded) == 0 })
	w.Contains(w.worker.Snapshots(), theirs)
	w.Empty(w.recoverAll())

	w.prune(true)
	w.NotContains(w.worker.Snapshots(), theirs)
	w.count("a1", 3)
}

func anotherInstallationsWorkReplacesNoSnapshot(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.suspend("a1")
	ours, root := w.actor("a1"), w.config.Root
	// Another installation goes on from that snapshot, as it would after its own `sluice recover`.
	w.config.Root = []byte("another root")
	w.restart()
	w.count("a1", 2)
	w.count("a1", 3)
	w.suspend("a1")
	w.stop()
	w.rewind(ours)
	w.config.Root = root
	w.start()

	w.Equal([]string{"a1-recovered"}, w.recoverAll())
	w.count("a1", 2)
	w.count("a1-recovered", 4)
}

func orphanIsNotGivenToAnotherNamespace(w *world) {
	w.withOrphans()
	found, err := w.client.Service.ListOrphans(w.ctx, &servicev1.ListOrphansRequest{})
	w.NoError(err)
	for i, orphan := range found.GetOrphans() {
		claimant := w.parse(document(v1alpha1.KindActor, fmt.Sprint("claimant", i),
			"spec: {sourceRef: {kind: SandboxTemplate, name: coder}, recoverFrom: "+orphan.Name+"}"))[0]
		claimant.SetNamespace("other")
		claimant, err = w.store.Create(w.ctx, claimant)
		w.NoError(err)
		w.eventually("it is refused", func() bool {
			latest, _ := store.Latest(w.store, claimant.(*v1alpha1.Actor))
			return len(latest.Status.Conditions) > 0 && latest.Status.Conditions[0].Reason == v1alpha1.ReasonReferenceNotFound
		})
	}
	w.ElementsMatch([]string{"running", "asleep"}, w.recoverAll())
	w.count("running", 2)
}

func orphanOutlivesAShutdownAsASnapshot(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.stop()
	w.forget("actor/a1")
	w.start()
	w.NoError(w.operator.Load().Shutdown(w.ctx))
	w.worker.Reboot()
	w.start()
	w.Equal([]string{"a1"}, w.recoverAll())
	w.count("a1", 2)
}

func suspendedOrphanNamesItsInstallation(w *world) {
	w.apply(document(v1alpha1.KindAgentSandbox, "j", "spec: {image: example.com/j}"))
	w.ready("agentsandbox/j")
	w.stop()
	w.forget("agentsandbox/j")
	w.start()
	w.NoError(w.operator.Load().Shutdown(w.ctx))
	w.config.Root = []byte("another root")
	w.start()
	w.prune(false)
	w.Len(w.actorSnapshots(), 1)
}

// fullStore refuses every write of a status.
type fullStore struct{ store.Store }

func (fullStore) UpdateStatus(context.Context, v1alpha1.Object) (v1alpha1.Object, error) {
	return nil, syscall.ENOSPC
}

func shutdownEndsNoSandboxThatIsYetToBeAdopted(w *world) {
	w.withCoder("a1")
	w.count("a1", 1)
	w.stop()
	earlier := w.actor("a1").DeepCopy()
	earlier.Status.Phase = v1alpha1.ActorSuspended
	w.rewind(earlier)
	w.config.Store = fullStore{w.store}
	w.start()
	w.ErrorIs(w.operator.Load().Shutdown(w.ctx), syscall.ENOSPC)
	w.config.Store = w.store
	w.start()
	w.awaitPhase("a1", v1alpha1.ActorRunning)
	w.count("a1", 2)
}

func discardedSnapshotIsDeletedAfterACrash(w *world) {
	w.withCoder("a1")
	w.suspend("a1")
	w.resume("a1")
	deleting := w.block(standin.DeleteSnapshot, "")
	w.suspend("a1")
	w.reached(deleting)
	w.Empty(w.orphans())
	// What the stopping operator notes is lost, as in a crash.
	interrupted := w.actor("a1")
	w.stop()
	w.config.Deletions = &deletions{}
	w.rewind(interrupted)

	w.worker.Inject(standin.DeleteSnapshot, nil)
	w.Len(w.actorSnapshots(), 2)
	w.start()
	w.eventually("the earlier snapshot is gone", func() bool { return len(w.actorSnapshots()) == 1 })
}

func failedDeletionIsFinishedAfterItsActorHasGone(w *world) {
	w.withCoder("a1")
	w.suspend("a1")
	w.refuse(standin.DeleteSnapshot, status.Error(codes.Unavailable, "the bucket is down"))
	w.remove("actor/a1")
	w.restart()
	w.Len(w.actorSnapshots(), 1)
	w.Empty(w.orphans(), "a deleted actor must not come back")
	w.worker.Inject(standin.DeleteSnapshot, nil)
	w.restart()
	w.eventually("the snapshot is gone", func() bool { return len(w.actorSnapshots()) == 0 })
}
