package pods

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// hold puts the finalizer on the policies of a pod's grants, before the pod gets them. A deleted one then stays until
// the pod has lost it.
func (c *Controller) hold(ctx context.Context, pod *corev1.Pod, want *v1alpha1.Grants) error {
	if len(want.Rules) == 0 {
		return nil
	}
	c.releasing.RLock()
	defer c.releasing.RUnlock()
	for _, seen := range want.Policies {
		key := store.Beside(pod, v1alpha1.KindEgressPolicy, seen.Name)
		p := store.Get[*v1alpha1.EgressPolicy](c.Store, key)
		if p == nil || p.UID != seen.UID {
			return store.NotFound(key)
		}
		if p, err := store.Mutate(ctx, c.Store, p, store.Hold); err != nil {
			return fmt.Errorf("put the finalizer on %s: %w", key, err)
		} else if p.DeletionTimestamp != nil {
			return store.NotFound(key)
		}
	}
	return nil
}

// Release implements grants.Pods. A push counts in Usage before it calls hold, so either it is seen here, or its hold
// follows this write.
func (c *Controller) Release(ctx context.Context, p *v1alpha1.EgressPolicy) error {
	c.releasing.Lock()
	defer c.releasing.Unlock()
	if _, used := c.Usage(p); used {
		return nil
	}
	_, err := store.Mutate(ctx, c.Store, p, store.Unhold)
	return err
}
