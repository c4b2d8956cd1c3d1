package revision

import (
	"context"
	"fmt"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/pools"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/image/reference"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// PoolOf returns the pool that a revision's sandboxes ask for, or nil. It lies outside the hash, as the settings of an
// Activation do.
func PoolOf(r store.Reader, revision *v1alpha1.Revision) *v1alpha1.LocalRef {
	if template := templateOf(r, grants.SourceOf(r, revision)); template != nil {
		return template.Spec.WorkerPoolRef
	}
	return revision.Spec.WorkerPoolRef
}

// missingPool returns an obstacle if a template names a pool that does not exist.
func missingPool(r store.Reader, template *v1alpha1.SandboxTemplate) *condition.Readiness {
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

// puller returns the worker that pins a source's images, or why there is none. The source is then queued again when
// there may be one.
func (c *Controller) puller(source v1alpha1.Source, spec *v1alpha1.RevisionSpec) (workerv1.WorkerClient, *condition.Readiness) {
	if c.Pools == nil {
		return c.Worker, nil
	}
	for _, container := range spec.Containers {
		if reference.IsLocal(container.Image) {
			return nil, &condition.Readiness{Reason: v1alpha1.ReasonImagePullFailed, Message: fmt.Sprintf(
				"image %q names a worker's own files, which a cluster refuses: push it to a registry", container.Image)}
		}
	}
	key := store.KeyOf(source)
	return c.Pools.Puller(pools.Request{Owner: key, Pool: spec.WorkerPoolRef, Retry: func() { c.sources.Add(key) }})
}

// place gives a build a worker. If it has none, the revision shows why, and is queued again when there may be room.
func (c *Controller) place(ctx context.Context, revision *v1alpha1.Revision) (placed bool, err error) {
	if c.Pools == nil {
		return true, nil
	}
	id, key := workerid.BuildOf(revision), store.KeyOf(revision)
	var refusal *condition.Readiness
	if err = c.Fleet.Terminate(ctx, id); err != nil {
		refusal = &condition.Readiness{Reason: v1alpha1.ReasonWorkerUnavailable, Message: fmt.Sprintf(
			"worker %s has an earlier build and does not answer: the next starts once it does, or once its pod is gone", c.Pools.WorkerOf(id))}
		c.revisions.AddAfter(key, recheckDelay)
	} else {
		_, refusal = c.Pools.Place(id, 0, pools.Request{Owner: key, Pool: PoolOf(c.Store, revision), Retry: func() { c.revisions.Add(key) }})
	}
	if refusal == nil {
		return true, nil
	}
	_, err = store.MutateStatus(ctx, c.Store, revision, func(revision *v1alpha1.Revision) {
		if revision.Status.Phase != v1alpha1.RevisionReady {
			revision.Status.Phase = v1alpha1.RevisionBuilding
			refusal.Write(&revision.Status.Conditions, revision.Generation)
		}
	})
	return false, err
}

// unplace frees a build's place, unless its sandbox may still be there.
func (c *Controller) unplace(id string) {
	if c.Pools != nil && !c.Fleet.Has(id) {
		c.Pools.Release(id)
	}
}

// homeOf returns where a revision's build has been placed, which is nowhere on one machine.
func (c *Controller) homeOf(revision *v1alpha1.Revision) pools.Home {
	if c.Pools == nil {
		return pools.Home{}
	}
	return c.Pools.HomeOf(workerid.BuildOf(revision))
}

// vacate forgets the worker of a build that is over, once its sandbox is known to be gone. That queues the revision again.
func (c *Controller) vacate(ctx context.Context, revision *v1alpha1.Revision) (vacated bool, err error) {
	if c.Fleet.Terminate(ctx, workerid.BuildOf(revision)) != nil {
		c.revisions.AddAfter(store.KeyOf(revision), recheckDelay)
		return false, nil //nolint:nilerr // place says that the worker does not answer.
	}
	_, err = store.MutateStatus(ctx, c.Store, revision, func(revision *v1alpha1.Revision) { revision.Status.Worker, revision.Status.WorkerUID = "", "" })
	return true, err
}
