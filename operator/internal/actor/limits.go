package actor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// showLimits makes the LimitReached condition agree with the worker's status. An actor that never reached one has none.
func (c *Controller) showLimits(ctx context.Context, actor *v1alpha1.Actor, reached *workerv1.LimitReached) error {
	shown := condition.Get(actor.Status.Conditions, v1alpha1.ConditionLimitReached)
	was, is := shown.Status == metav1.ConditionTrue, reached != nil
	if !was && !is || was && shown.Message == reached.GetMessage() {
		return nil
	}
	reason := v1alpha1.ReasonWithinLimits
	if is {
		reason = reached.GetReason()
	}
	_, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		condition.Set(&status.Conditions, actor.Generation, v1alpha1.ConditionLimitReached, is, reason, reached.GetMessage())
	})
	if err == nil && is {
		c.Store.Record(actor, corev1.EventTypeWarning, v1alpha1.ConditionLimitReached, reached.GetMessage())
	}
	return err
}
