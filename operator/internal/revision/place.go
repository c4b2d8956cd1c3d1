package revision

import (
	"context"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

// missingPool returns an obstacle if a template names a pool that does not exist.
func missingPool(r store.Reader, template *v1alpha1.SandboxTemplate) *failure.Error {
	ref := template.Spec.WorkerPoolRef
	if ref == nil || r.Get(store.Beside(template, v1alpha1.KindWorkerPool, ref.Name)) != nil {
		return nil
	}
	return notFound("WorkerPool/%s does not exist in namespace %s: on a cluster apply it, and on one machine remove workerPoolRef", ref.Name, template.Namespace)
}

// observePool queues the sources that name a pool which has come or gone.
func (c *Controller) observePool(key store.Key) {
	for _, template := range c.Store.List(v1alpha1.KindSandboxTemplate, key.Namespace) {
		if ref := template.(*v1alpha1.SandboxTemplate).Spec.WorkerPoolRef; ref != nil && ref.Name == key.Name {
			c.withAgents(store.KeyOf(template), c.sources.Add)
		}
	}
}

// place gives a build a worker. If it has none, the revision shows why, and is queued again when there may be room.
func (c *Controller) place(ctx context.Context, revision *v1alpha1.Revision) (placed bool, err error) {
	key := store.KeyOf(revision)
	_, refusal := c.Workers.Place(ctx, workerid.BuildOf(revision), 0, workers.Request{
		Owner: key, Pool: Settings(c.Store, revision).WorkerPoolRef, Retry: func() { c.revisions.Add(key) },
	})
	if refusal == nil {
		return true, nil
	}
	if refusal.Retry {
		c.revisions.AddAfter(key, recheckDelay)
	}
	return false, c.record(ctx, revision, func(status *v1alpha1.RevisionStatus) {
		if status.Phase != v1alpha1.RevisionReady {
			enter(status, revision, v1alpha1.RevisionBuilding, condition.OfError("", refusal))
		}
	})
}

// unplace frees a build's place, unless its sandbox may still be there.
func (c *Controller) unplace(id string) {
	if !c.Delivery.Has(id) {
		c.Workers.Release(id)
	}
}

// clearPlacement forgets the worker of a build that is over, once its sandbox is known to be gone. That queues the revision again.
func (c *Controller) clearPlacement(ctx context.Context, revision *v1alpha1.Revision) (cleared bool, err error) {
	if c.Workers.Terminate(ctx, workerid.BuildOf(revision)) != nil {
		c.revisions.AddAfter(store.KeyOf(revision), recheckDelay)
		return false, nil //nolint:nilerr // place says that the worker does not answer.
	}
	return true, c.record(ctx, revision, func(status *v1alpha1.RevisionStatus) { status.Worker, status.WorkerUID = "", "" })
}
