package revision

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// Rebuild asks for a golden snapshot in place of the one that seen has, unless that has been asked for already. The new
// one gets a name of its own, so that no worker's copy of the old one can pass for it.
func Rebuild(ctx context.Context, s store.Store, seen *v1alpha1.Revision, cause string) error {
	message := fmt.Sprintf("rebuilding the golden snapshot of revision %s, which could not be restored: %s", seen.Name, cause)
	asked := false
	_, err := store.MutateStatus(ctx, s, seen, func(revision *v1alpha1.Revision) {
		status := &revision.Status
		if asked = status.Phase == v1alpha1.RevisionReady && status.Snapshot == seen.Status.Snapshot; asked {
			status.Rebuilds++
			enter(status, revision, v1alpha1.RevisionBuilding, condition.Preparing(message))
		}
	})
	if asked && err == nil {
		s.Record(seen, corev1.EventTypeWarning, "Rebuilding", message)
	}
	return err
}

// Rebuilding reports whether a revision has had a golden snapshot and is to have another.
func Rebuilding(revision *v1alpha1.Revision) bool {
	return revision.Status.Rebuilds > 0 && revision.Status.Phase != v1alpha1.RevisionReady
}

// AwaitsGolden reports whether an actor is starting from its revision's golden snapshot.
func AwaitsGolden(actor *v1alpha1.Actor) bool {
	return actor.Status.Phase == v1alpha1.ActorStarting && actor.Status.Snapshot == "" && actor.DeletionTimestamp == nil
}

// needsBuild reports whether a revision is one that new actors are to get, or one that an actor is waiting for.
func needsBuild(r store.Reader, revision *v1alpha1.Revision) bool {
	if revision.DeletionTimestamp != nil {
		return false
	}
	if source := activeSource(r, revision); source != nil {
		status := source.SourceStatus()
		if status.LatestRevision == revision.Name || status.ReadyRevision == revision.Name && Rebuilding(revision) {
			return true
		}
	}
	return Rebuilding(revision) && slices.ContainsFunc(store.Select[*v1alpha1.Actor](r, store.ActorsOn(store.KeyOf(revision))), AwaitsGolden)
}

// rebuildBackoff is how long a golden snapshot that has just been built is left before it is rebuilt. It grows with each
// rebuild, so that workers which cannot restore each other's do not spend their time building.
var rebuildBackoff = backoff.Policy{First: time.Second, Max: lastRetry}
