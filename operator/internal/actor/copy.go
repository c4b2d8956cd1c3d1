package actor

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// copyObstacle returns why it is pointless to wait for an actor, which may be nil, to be forked or checkpointed.
func copyObstacle(key store.Key, actor *v1alpha1.Actor) *condition.Readiness {
	if actor == nil || actor.DeletionTimestamp != nil {
		return missing(key)
	}
	readiness := condition.Of(actor.Status.Conditions)
	stateless := actor.Status.Phase == v1alpha1.ActorFailed && actor.Status.Revision == ""
	if stateless || blocked(actor) || readiness.Reason == v1alpha1.ReasonNotAdopted {
		readiness.Message = fmt.Sprintf("%s cannot be copied until it runs: %s", key, readiness.Message)
		return &readiness
	}
	return nil
}

// copyable reports whether an actor can be forked or checkpointed now.
func copyable(actor *v1alpha1.Actor) bool {
	steady := []v1alpha1.ActorPhase{v1alpha1.ActorRunning, v1alpha1.ActorSuspended, v1alpha1.ActorFailed}
	return slices.Contains(steady, actor.Status.Phase) && !actor.Status.LastRequest.UnderWay()
}

// hasNewerState reports whether an actor may have something that its last snapshot lacks.
func hasNewerState(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorRunning || actor.Status.Files.Unsaved
}

// copyState takes a snapshot of a running actor, or of the files of any other, and leaves the actor as it is. taken is
// false, with no error, if its last snapshot has everything.
func (c *Controller) copyState(ctx context.Context, actor *v1alpha1.Actor, snapshot string, owner orphans.Owner) (taken bool, err error) {
	if actor.Status.Phase != v1alpha1.ActorRunning {
		return c.saveFilesAs(ctx, actor, snapshot, owner)
	}
	// A snapshot that is abandoned could still be published, after its name has been released.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpointTimeout)
	defer cancel()
	_, err = c.Workers.Checkpoint(ctx, &workerv1.CheckpointRequest{
		Id: workerid.Actor(actor), Snapshot: snapshot, Mode: workerv1.CheckpointRequest_FORK, Owner: owner.Encode(),
	})
	return err == nil, err
}

// passing reports whether copyState failed because the actor has just started or stopped, its worker is out of reach, or
// an interrupted call has published the snapshot. The next try will see which.
func passing(err error) bool {
	codesOfChange := []codes.Code{codes.FailedPrecondition, codes.NotFound, codes.Unavailable, codes.AlreadyExists}
	return slices.Contains(codesOfChange, status.Code(err)) && condition.OfError("", err).Reason != v1alpha1.ReasonSnapshotStoreUnavailable
}
