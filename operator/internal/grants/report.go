package grants

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

// statusWriters is how many actors' statuses are written at once, so that they share commits.
const statusWriters = 128

// report records what has been acknowledged: on the actors, then on the holder, and then by letting a deleted source go.
func (c *Controller) report(ctx context.Context, key store.Key) error {
	holder := c.Store.Get(key)
	if !IsHolder(c.Store, holder) || Of(holder).Version == 0 {
		return nil
	}
	if actor, ok := holder.(*v1alpha1.Actor); ok {
		return c.reportOwn(ctx, actor)
	}
	// The version is read before the recipients. One that joins later reads this version or a newer one.
	version := Of(holder).Version
	recipients := c.recipients(holder)
	if c.SlowWrites() && holder.GetDeletionTimestamp() == nil {
		c.actorReports.AddAfter(key, reportDelay)
	} else if err := c.reportActors(ctx, recipients); err != nil {
		return err
	}
	applied, lagging := recipients.InForce(version)
	if applied < version {
		// Acknowledged reports only when a source has no update left, and one that hangs must not hide the others' progress.
		c.reports.AddAfter(key, reportDelay)
	}
	holder, err := store.MutateStatus(ctx, c.Store, holder, func(holder v1alpha1.Object) {
		c.noteApplied(holder, version, applied, lagging)
	})
	if source, ok := holder.(v1alpha1.Source); ok && err == nil && source.GetDeletionTimestamp() != nil {
		return c.release(ctx, source)
	}
	return err
}

// noteApplied records in a holder's status how far its sandboxes had come when it had the given version.
func (c *Controller) noteApplied(holder v1alpha1.Object, version, applied int64, lagging string) {
	grants := Of(holder)
	if grants.AppliedVersion = max(grants.AppliedVersion, applied); grants.AppliedVersion >= grants.Version {
		grants.Revoking = nil
	}
	if grants.Version == version {
		describe(c.Store, holder, lagging)
	}
}

func (c *Controller) reportActors(ctx context.Context, recipients delivery.States) error {
	var writers errgroup.Group
	writers.SetLimit(statusWriters)
	for _, recipient := range recipients {
		actor := store.Get[*v1alpha1.Actor](c.Store, recipient.Owner)
		if actor == nil || workerid.Actor(actor) != recipient.ID || actor.Status.PolicyVersion >= recipient.Version() {
			continue
		}
		writers.Go(func() error {
			_, err := store.MutateStatus(ctx, c.Store, actor, func(actor *v1alpha1.Actor) {
				actor.Status.PolicyVersion = max(actor.Status.PolicyVersion, recipient.Version())
			})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	return writers.Wait()
}

// release lets a deleted source go once its revocation is acknowledged, after handing its version and its deny rules
// to its revisions.
func (c *Controller) release(ctx context.Context, source v1alpha1.Source) error {
	grants := Of(source)
	if grants.ObservedGeneration != source.GetGeneration() || slices.ContainsFunc(grants.Rules, allows) || grants.AppliedVersion < grants.Version {
		return nil
	}
	for _, revision := range store.Select[*v1alpha1.Revision](c.Store, store.RevisionsOf(source.GetUID())) {
		_, err := store.MutateStatus(ctx, c.Store, revision, func(revision *v1alpha1.Revision) {
			revision.Status.Grants = v1alpha1.Grants{
				Version: grants.Version, AppliedVersion: grants.AppliedVersion, Secrets: slices.Clone(grants.Secrets),
				Hops: slices.Clone(grants.Hops), Rules: denies(grants.Rules),
			}
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	// No retry on a conflict: the version may have grown since it was handed over.
	released := source.DeepCopyObject().(v1alpha1.Source)
	store.Unhold(released)
	_, err := c.Store.Update(ctx, released)
	return err
}
