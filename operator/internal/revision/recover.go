package revision

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// Recover returns the revision that an orphan ran on, making it again if need be. One that is made again belongs to
// whichever source has the name now, unless the source was already deleted then. Call it within Collector.Bind.
func Recover(ctx context.Context, s store.Store, namespace string, owner orphans.Owner) (*v1alpha1.Revision, error) {
	revision := store.Get[*v1alpha1.Revision](s, store.Key{Kind: v1alpha1.KindRevision, Namespace: namespace, Name: owner.Revision})
	if revision == nil {
		revision = &v1alpha1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: owner.Revision}, Spec: owner.RevisionSpec}
		if owner.HasSource {
			key := store.Beside(revision, revision.Spec.SourceRef.Kind, revision.Spec.SourceRef.Name)
			source := s.Get(key)
			if source == nil {
				// `sluice recover` has just made it, and on a cluster the news may be on its way.
				return nil, store.NotFound(key)
			}
			revision.Spec.SourceUID = source.GetUID()
		}
		store.Hold(revision)
		created, err := s.Create(ctx, revision)
		if err != nil {
			return nil, fmt.Errorf("create revision %s: %w", owner.Revision, err)
		}
		revision = created.(*v1alpha1.Revision)
	}
	if revision.DeletionTimestamp != nil {
		return nil, fmt.Errorf("revision %s is being removed, and is made again after that", revision.Name)
	}
	return store.MutateStatus(ctx, s, revision, func(revision *v1alpha1.Revision) {
		// A golden snapshot that turns out to be gone is rebuilt when an actor needs it.
		if status := &revision.Status; status.Phase == "" {
			status.Phase, status.Snapshot = v1alpha1.RevisionReady, owner.Golden
			condition.Readiness{Reason: v1alpha1.ReasonReady, Message: "revision " + revision.Name + " was recovered"}.Write(&status.Conditions, revision.Generation)
		}
	})
}
