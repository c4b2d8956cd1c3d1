package revision

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	checkpointTimeout = 30 * time.Minute
	// recheckDelay is a safety net for a wait that a change of the store normally ends.
	recheckDelay = time.Second
)

// build is one attempt at a golden snapshot.
type build struct {
	revision *v1alpha1.Revision
	inputs   v1alpha1.BuildInputs
	cancel   context.CancelFunc
	// failing is true while the booting workload keeps failing a fetch.
	failing atomic.Bool
}

// reconcileRevision builds a revision that needs it, and collects any revision that nothing uses.
func (c *Controller) reconcileRevision(ctx context.Context, key store.Key) error {
	revision := store.Get[*v1alpha1.Revision](c.Store, key)
	if revision == nil {
		return nil
	}
	c.mu.Lock()
	running, wait := c.builds[workerid.BuildOf(revision)], time.Until(c.notBefore[key])
	c.mu.Unlock()
	own := running != nil && running.revision.UID == revision.UID

	if running == nil && revision.Status.WorkerUID != "" {
		if cleared, err := c.clearPlacement(ctx, revision); cleared || err != nil {
			return err
		}
	}

	// The end of a build queues the revisions of its source again.
	if !needsBuild(c.Store, revision) {
		if own {
			running.cancel()
			return nil
		}
		return c.collect(ctx, revision)
	}
	if revision.Status.Phase == v1alpha1.RevisionReady {
		return nil
	}
	holder := grants.HolderOf(c.Store, revision)
	inputs := buildInputs(c.Store, holder, revision)
	switch {
	case running != nil:
		// Some workloads try a fetch once and then hang, so new grants alone would not help them.
		if own && running.failing.Load() && !equality.Semantic.DeepEqual(inputs, running.inputs) {
			running.cancel()
		}
	case !grants.Current(c.Store, holder):
		c.revisions.AddAfter(key, recheckDelay)
	case wait > 0 && equality.Semantic.DeepEqual(inputs, revision.Status.AttemptedWith):
		c.revisions.AddAfter(key, wait)
	default:
		if placed, err := c.place(ctx, revision); !placed {
			return err
		}
		if !c.launch(revision, inputs) {
			c.unplace(workerid.BuildOf(revision))
		}
	}
	return nil
}

// activeSource returns a revision's source, or nil if that is gone or going.
func activeSource(r store.Reader, revision *v1alpha1.Revision) v1alpha1.Source {
	if source := grants.SourceOf(r, revision); source != nil && source.GetDeletionTimestamp() == nil {
		return source
	}
	return nil
}

func buildInputs(r store.Reader, holder v1alpha1.Object, revision *v1alpha1.Revision) v1alpha1.BuildInputs {
	names := sets.New[string]()
	for _, ref := range Settings(r, revision).ImagePullSecrets {
		names.Insert(ref.Name)
	}
	for _, artifact := range revision.Spec.Artifacts {
		if artifact.SecretRef != nil {
			names.Insert(artifact.SecretRef.Name)
		}
	}
	return v1alpha1.BuildInputs{PolicyVersion: grants.Of(holder).Version, Secrets: grants.ObserveSecrets(r, revision, names)}
}

// failedWith reports whether a revision's build has failed with these very inputs.
func failedWith(revision *v1alpha1.Revision, inputs v1alpha1.BuildInputs) bool {
	return revision.Status.Phase == v1alpha1.RevisionFailed && equality.Semantic.DeepEqual(inputs, revision.Status.AttemptedWith)
}

func (c *Controller) launch(revision *v1alpha1.Revision, inputs v1alpha1.BuildInputs) (launched bool) {
	key, id := store.KeyOf(revision), workerid.BuildOf(revision)
	c.mu.Lock()
	defer c.mu.Unlock()
	// A build may have ended since revision was read. Its last write queues the revision again.
	if c.builds[id] != nil || c.Store.Get(key) != v1alpha1.Object(revision) {
		return false
	}
	if !equality.Semantic.DeepEqual(inputs, revision.Status.AttemptedWith) {
		c.backOff.Forget(key)
	}
	ctx, cancel := context.WithCancel(c.life)
	b := &build{revision: revision, inputs: inputs, cancel: cancel}
	c.builds[id] = b
	c.building.Go(func() {
		defer cancel()
		built, err := c.attempt(ctx, b)
		c.unplace(id)
		if err != nil && ctx.Err() == nil {
			c.Log.Warn("golden build will be retried", "namespace", key.Namespace, "object", key.String(), "error", err)
		}
		c.mu.Lock()
		delete(c.builds, id)
		if built {
			c.backOff.Forget(key)
			c.notBefore[key] = time.Now().Add(rebuildBackoff.Delay(int(revision.Status.Rebuilds)))
		} else if ctx.Err() == nil {
			c.notBefore[key] = time.Now().Add(c.backOff.When(key))
		}
		c.mu.Unlock()
		c.queueRevisions(revision.Spec.SourceUID)
	})
	return true
}

// attempt runs a build and records its outcome, unless it is cancelled.
func (c *Controller) attempt(ctx context.Context, b *build) (built bool, err error) {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer c.slots.Release(1)
	// A retry with nothing changed is likely to fail alike, so the failure stays on show.
	repeat := failedWith(b.revision, b.inputs)
	placement := c.Workers.PlacementOf(workerid.BuildOf(b.revision))
	err = c.record(ctx, b.revision, func(status *v1alpha1.RevisionStatus) {
		status.Worker, status.WorkerUID = placement.Worker, placement.WorkerUID
		status.Attempts++
		status.AttemptedWith = b.inputs
		if !repeat {
			enter(status, b.revision, v1alpha1.RevisionBuilding, condition.Preparing("building revision "+b.revision.Name))
		}
	})
	if err != nil {
		return false, err
	}

	crash.At(crash.BuildStored)
	failure := c.boot(ctx, b, repeat)
	var size int64
	if failure == nil {
		size, failure = c.checkpoint(ctx, b)
	}
	if failure != nil {
		return false, c.record(ctx, b.revision, func(status *v1alpha1.RevisionStatus) {
			enter(status, b.revision, v1alpha1.RevisionFailed, *failure)
		})
	}
	err = c.record(context.WithoutCancel(ctx), b.revision, func(status *v1alpha1.RevisionStatus) {
		if status.Snapshot != "" && status.Snapshot != workerid.Golden(b.revision) {
			// The worker keeps of it what actors' snapshots still need.
			status.Discarded = append(status.Discarded, status.Snapshot)
		}
		status.Snapshot, status.SizeBytes = workerid.Golden(b.revision), size
		enter(status, b.revision, v1alpha1.RevisionReady, condition.Readiness{Reason: v1alpha1.ReasonReady, Message: "revision " + b.revision.Name + " has its golden snapshot"})
	})
	return err == nil, err
}

func (c *Controller) record(ctx context.Context, revision *v1alpha1.Revision, change func(*v1alpha1.RevisionStatus)) error {
	_, err := store.MutateStatus(ctx, c.Store, revision, func(revision *v1alpha1.Revision) { change(&revision.Status) })
	return err
}

// enter sets the phase and the conditions that go with it.
func enter(status *v1alpha1.RevisionStatus, revision *v1alpha1.Revision, phase v1alpha1.RevisionPhase, readiness condition.Readiness) {
	status.Phase = phase
	readiness.Write(&status.Conditions, revision.Generation)
}

// boot runs the workload until it is ready, and returns nil then.
func (c *Controller) boot(ctx context.Context, b *build, repeat bool) *condition.Readiness {
	request, failure := runRequest(c.Store, b.revision)
	if failure != nil {
		return failure
	}
	key := store.KeyOf(b.revision)
	request.Activation.Id = workerid.BuildOf(b.revision)
	defer b.failing.Store(false)
	report := func(progress *workerv1.ActorStatus) {
		failing := progress.GetFetchFailure() != nil
		// In a repeat, only a fetch that failed and then succeeded is news.
		recovered := b.failing.Swap(failing) && !failing
		if repeat = repeat && !recovered; !repeat {
			// A lost write is made up for by the next, or by the outcome.
			_ = c.record(ctx, b.revision, func(status *v1alpha1.RevisionStatus) {
				enter(status, b.revision, v1alpha1.RevisionBuilding, condition.OfStatus(progress))
			})
		}
		c.revisions.Add(key)
	}
	result, err := c.Delivery.Activate(ctx, delivery.Activation{
		Request: request.Activation, Owner: b.revision, Bound: b.revision,
		Start: func() (*workerv1.ActorStatus, error) { return c.Workers.Run(ctx, request, report) },
	})
	switch {
	case err != nil:
		return new(condition.OfError(v1alpha1.ReasonSandboxFailed, err))
	case result.GetPhase() != workerv1.ActorStatus_RUNNING:
		return new(condition.OfStatus(result))
	}
	return nil
}

// checkpoint turns the ready workload into the golden snapshot. The sandbox is gone afterwards, whatever the outcome.
func (c *Controller) checkpoint(ctx context.Context, b *build) (size int64, failure *condition.Readiness) {
	ctx, cancel := context.WithTimeout(ctx, checkpointTimeout)
	defer cancel()
	id := workerid.BuildOf(b.revision)
	taken, err := c.Workers.Checkpoint(ctx, &workerv1.CheckpointRequest{
		Id: id, Snapshot: workerid.Golden(b.revision), Mode: workerv1.CheckpointRequest_GOLDEN,
		Owner: c.Collector.Orphans.Installation.OwnerOfGolden(b.revision).Encode(),
	})
	if err == nil {
		c.Delivery.Leave(id)
		return taken.GetSizeBytes(), nil
	}
	failure = new(condition.OfError(v1alpha1.ReasonSnapshotFailed, err))
	failure.Message = "the workload became ready, but its golden snapshot failed: " + failure.Message
	if status.Code(err) == codes.AlreadyExists {
		// An earlier attempt published it and was interrupted before it could say so.
		failure = nil
	} else if last, _ := c.Workers.Lookup(ctx, id); last.GetPhase() == workerv1.ActorStatus_FAILED {
		failure = new(condition.OfStatus(last))
		failure.Message = "the workload ended before its golden snapshot was taken, and must keep running: " + failure.Message
	}
	if err := c.Workers.Terminate(ctx, id); err != nil && failure == nil {
		failure = new(condition.OfError(v1alpha1.ReasonSnapshotFailed, err))
	}
	return 0, failure
}
