package actor

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

// plan is where a request would take an actor, or why it is refused. One with neither is a plain restart.
type plan struct {
	target v1alpha1.SavedState
	// note says how the outcome differs from the usual.
	note    string
	refusal *condition.Readiness
}

func refused(reason, format string, args ...any) plan {
	return plan{refusal: &condition.Readiness{Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

func planRequest(r store.Reader, actor *v1alpha1.Actor, request *v1alpha1.ActorRequest) plan {
	bound := revision.Of(r, actor)
	switch readiness := condition.Of(actor.Status.Conditions); {
	case phaseOf(&actor.Status) == v1alpha1.ActorPending || actor.Status.Revision == "":
		return refused(cmp.Or(readiness.Reason, v1alpha1.ReasonPreparing), "it has never started, and has no files: %s", readiness.Message)
	case bound == nil:
		return plan{refusal: missing(revisionKey(actor))}
	case request.Action == v1alpha1.ActionUpgrade:
		return planUpgrade(r, bound)
	case request.Action == v1alpha1.ActionRevert:
		return planRevert(r, actor, bound, request.Checkpoint)
	}
	return plan{}
}

func planUpgrade(r store.Reader, bound *v1alpha1.Revision) plan {
	source := grants.SourceOf(r, bound)
	if source == nil {
		return refused(v1alpha1.ReasonReferenceNotFound, "its source %s was deleted, and a later one of that name does not count", bound.Spec.SourceRef)
	}
	ready, obstacle := RevisionFor(r, store.KeyOf(source))
	if ready == nil {
		return plan{refusal: cmp.Or(obstacle, new(condition.Preparing(bound.Spec.SourceRef.String()+" has no ready revision yet")))}
	}
	newest := condition.Of(source.SourceStatus().Conditions)
	unready := fmt.Sprintf("the newest revision of %s is not ready: %s", bound.Spec.SourceRef, newest.Message)
	switch {
	case ready.Name == bound.Name && newest.Reason != v1alpha1.ReasonReady:
		return refused(newest.Reason, "%s", unready)
	case ready.Name == bound.Name:
		return plan{target: v1alpha1.SavedState{Revision: ready.Name}, note: "it was on the ready revision already"}
	}
	if _, obstacle := revision.Workload(r, ready); obstacle != nil {
		return plan{refusal: obstacle}
	}
	upgrade := plan{target: v1alpha1.SavedState{Revision: ready.Name}}
	if newest.Reason != v1alpha1.ReasonReady {
		upgrade.note = fmt.Sprintf("it has revision %s, since %s", ready.Name, unready)
	}
	return upgrade
}

func planRevert(r store.Reader, actor *v1alpha1.Actor, bound *v1alpha1.Revision, name string) plan {
	target := actor.Status.SavedState()
	// After an upgrade the last snapshot is still that of the revision before.
	target.Revision, target.SnapshotInfo.Revision = cmp.Or(target.SnapshotInfo.Revision, target.Revision), ""
	if name != "" {
		key := store.Beside(actor, v1alpha1.KindCheckpoint, name)
		checkpoint := store.Get[*v1alpha1.Checkpoint](r, key)
		switch obstacle := CheckpointObstacle(key, checkpoint); {
		case obstacle != nil:
			return plan{refusal: obstacle}
		case !checkpoint.Finished():
			return refused(v1alpha1.ReasonPreparing, "%s is still being taken: try again after `sluice wait %[1]s`", key)
		case checkpoint.Status.SourceUID != actor.Status.SourceUID:
			return refused(v1alpha1.ReasonInvalidSpec, "%s comes from another source than the actor: use `sluice create NAME --from %[1]s`", key)
		}
		target = checkpoint.Status.SavedState
	}
	key := store.Beside(actor, v1alpha1.KindRevision, target.Revision)
	switch earlier := store.Get[*v1alpha1.Revision](r, key); {
	case earlier == nil || earlier.DeletionTimestamp != nil:
		return plan{refusal: missing(key)}
	case target.Snapshot == "" && earlier.Spec.Inputs == orphans.UnknownInputs:
		return refused(v1alpha1.ReasonRestoreFailed, "it was recovered without its source, and has no snapshot to return to")
	case !grants.PinsAllOf(&bound.Spec, &earlier.Spec):
		return plan{target: onRevision(target, bound.Name), note: fmt.Sprintf(
			"revision %s has pinned access that the actor no longer has, so the actor keeps revision %s, and gets the files without the memory",
			earlier.Name, bound.Name)}
	}
	return plan{target: target}
}

// onRevision returns the files of a state under another revision.
func onRevision(state v1alpha1.SavedState, name string) v1alpha1.SavedState {
	takenOn := cmp.Or(state.SnapshotInfo.Revision, state.Revision)
	if state.Revision, state.SnapshotInfo.Revision = name, ""; state.Snapshot != "" && takenOn != name {
		state.SnapshotInfo.Revision = takenOn
	}
	return state
}

// checkWorkers returns why a request must leave an actor alone, as far as only the workers can tell, or else nil.
// snapshot is the one that a revert would return to.
func (c *Controller) checkWorkers(ctx context.Context, actor *v1alpha1.Actor, snapshot string) *condition.Readiness {
	last, err := c.Workers.Lookup(ctx, workerid.Actor(actor))
	if err != nil {
		return new(condition.OfError(v1alpha1.ReasonWorkerUnavailable, err))
	}
	if kept := c.keptFor(last); kept != nil && (last != nil || notAdopted(actor)) {
		return new(condition.OfStatus(kept))
	}
	if snapshot == "" {
		return nil
	}
	published, err := c.Workers.HasSnapshot(ctx, snapshot)
	cause := "it is missing or incomplete"
	if published {
		var described orphans.Orphan
		described, err = c.Collector.Orphans.Inspect(ctx, snapshot)
		cause = described.Unreadable
	}
	if err != nil {
		cause = err.Error()
	}
	if cause == "" {
		return nil
	}
	return &condition.Readiness{Reason: v1alpha1.ReasonRestoreFailed, Message: fmt.Sprintf("snapshot %s cannot be used: %s", snapshot, cause)}
}
