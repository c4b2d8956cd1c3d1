package actor

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// showLimits makes the LimitReached condition agree with the worker's status. An actor that never reached one has none.
func (c *Controller) showLimits(ctx context.Context, actor *v1alpha1.Actor, reached *workerv1.LimitReached) error {
	reason := cmp.Or(reached.GetReason(), v1alpha1.ReasonWithinLimits)
	return c.showWarning(ctx, actor, v1alpha1.ConditionLimitReached, reached != nil, reason, reached.GetMessage())
}

// showBackups makes the BackupFailed condition agree with the worker's status. An actor whose backups never failed has none.
func (c *Controller) showBackups(ctx context.Context, actor *v1alpha1.Actor, cause string) error {
	reason, message := v1alpha1.ReasonUploaded, ""
	if cause != "" {
		// Each try has a message of its own, and an outage must not cost a write and an event for each try of each actor.
		if meta.IsStatusConditionTrue(actor.Status.Conditions, v1alpha1.ConditionBackupFailed) {
			return nil
		}
		reason, message = v1alpha1.ReasonUploadFailed, "the actor's newest files are only on its worker, which tries again to back them up: "+cause
	}
	return c.showWarning(ctx, actor, v1alpha1.ConditionBackupFailed, cause != "", reason, message)
}

// showWarning sets a condition that is absent until it is first true, with an event for each new message.
func (c *Controller) showWarning(ctx context.Context, actor *v1alpha1.Actor, conditionType string, is bool, reason, message string) error {
	shown := condition.Get(actor.Status.Conditions, conditionType)
	if was := shown.Status == metav1.ConditionTrue; !was && !is || was && shown.Message == condition.Text(message) {
		return nil
	}
	_, err := c.write(ctx, actor, func(status *v1alpha1.ActorStatus) {
		condition.Set(&status.Conditions, actor.Generation, conditionType, is, reason, message)
	})
	if err == nil && is {
		c.Store.Record(actor, corev1.EventTypeWarning, conditionType, message)
	}
	return err
}
