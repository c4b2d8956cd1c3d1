package revision

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

const cleanupTimeout = 10 * time.Minute

// inUse reports whether an actor, a checkpoint or its source refers to a revision.
func inUse(r store.Reader, revision *v1alpha1.Revision) bool {
	if r.Count(store.Holding(store.KeyOf(revision))) > 0 {
		return true
	}
	source := activeSource(r, revision)
	if source == nil || revision.DeletionTimestamp != nil {
		return false
	}
	return source.SourceStatus().LatestRevision == revision.Name || source.SourceStatus().ReadyRevision == revision.Name
}

// collect removes a revision that nothing uses, in two passes. The first marks it as deleted, after which nothing new
// can refer to it, and the second frees what it has on the worker.
func (c *Controller) collect(ctx context.Context, revision *v1alpha1.Revision) error {
	key := store.KeyOf(revision)
	if inUse(c.Store, revision) {
		return nil
	}
	if revision.DeletionTimestamp == nil {
		return c.Collector.Collect(func() error {
			if inUse(c.Store, revision) {
				return nil
			}
			return c.Store.Delete(ctx, key, revision.UID)
		})
	}

	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	id := workerid.BuildOf(revision)
	if !anyKept(workerid.Owners(c.Store, id)) {
		if err := c.Workers.Purge(ctx, id, revision); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact([]string{workerid.Golden(revision), cmp.Or(revision.Status.Snapshot, workerid.Golden(revision))}) {
		c.Collector.Delete(ctx, name)
	}
	c.Collector.Release(ctx, revision)
	if !c.removeImages(ctx, revision) {
		c.revisions.AddAfter(key, recheckDelay)
		return nil
	}
	c.mu.Lock()
	delete(c.notBefore, key)
	c.mu.Unlock()
	c.backOff.Forget(key)
	_, err := store.Mutate(ctx, c.Store, revision, store.Unhold)
	return err
}

func anyKept(revisions []v1alpha1.Object) bool {
	return slices.ContainsFunc(revisions, func(revision v1alpha1.Object) bool { return revision.GetDeletionTimestamp() == nil })
}

// removeImages drops the images that no other revision uses, and no orphan. It is not done while a pull may be about to use one.
func (c *Controller) removeImages(ctx context.Context, revision *v1alpha1.Revision) (done bool) {
	unused := func(container v1alpha1.Container) bool {
		return !anyKept(c.Store.Select(store.RevisionsWithImage(container.Image)))
	}
	if !slices.ContainsFunc(revision.Spec.Containers, unused) {
		return true
	}
	orphans, err := c.Collector.Orphans.Find(ctx)
	if err != nil {
		c.Log.Warn("a revision's images are left in the cache, since an orphan may need them", "error", err)
		return true
	}
	needed := sets.New[string]()
	for _, orphan := range orphans {
		needed.Insert(orphan.Images...)
	}
	if !c.images.TryLock() {
		return false
	}
	defer c.images.Unlock()
	for _, container := range revision.Spec.Containers {
		if unused(container) && !needed.Has(container.Image) {
			c.Workers.RemoveImage(ctx, container.Image)
		}
	}
	return ctx.Err() == nil
}
