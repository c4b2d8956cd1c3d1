package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// ConditionTypes are those that a Goal can name.
var ConditionTypes = []string{
	v1alpha1.ConditionReady, v1alpha1.ConditionStartupFetchFailed, v1alpha1.ConditionGrantsApplied,
	v1alpha1.ConditionEnforced, v1alpha1.ConditionSuspended, v1alpha1.ConditionComplete, v1alpha1.ConditionFailed,
	v1alpha1.ConditionMemoryRestored, v1alpha1.ConditionBackupFailed,
}

// Goal is what Wait waits for: a condition's status or, with no condition, the object's deletion.
type Goal struct {
	condition string
	status    metav1.ConditionStatus
}

// ParseGoal reads `delete`, CONDITION or CONDITION=STATUS, in any case and with or without kubectl's "condition=".
func ParseGoal(text string) (Goal, error) {
	if strings.EqualFold(text, "delete") {
		return Goal{}, nil
	}
	name, status, given := strings.Cut(strings.TrimPrefix(text, "condition="), "=")
	if strings.EqualFold(name, string(v1alpha1.SandboxSucceeded)) {
		name = v1alpha1.ConditionComplete
	}
	i := slices.IndexFunc(ConditionTypes, func(known string) bool { return strings.EqualFold(known, name) })
	switch {
	case i >= 0 && (!given || strings.EqualFold(status, "true")):
		return Goal{ConditionTypes[i], metav1.ConditionTrue}, nil
	case i >= 0 && strings.EqualFold(status, "false"):
		return Goal{ConditionTypes[i], metav1.ConditionFalse}, nil
	}
	return Goal{}, fmt.Errorf("%q is not `delete` or CONDITION[=true|false]: the conditions are %s",
		text, strings.Join(ConditionTypes, ", "))
}

// metBy ignores a condition that speaks of an earlier generation.
func (g Goal) metBy(obj v1alpha1.Object) bool {
	c := meta.FindStatusCondition(v1alpha1.ConditionsOf(obj), g.condition)
	return c != nil && c.Status == g.status && c.ObservedGeneration >= obj.GetGeneration()
}

// missedBy reports whether obj is a job that has ended some other way, or a checkpoint that has failed.
func (g Goal) missedBy(obj v1alpha1.Object) bool {
	if checkpoint, ok := obj.(*v1alpha1.Checkpoint); ok {
		return checkpoint.Status.Phase == v1alpha1.CheckpointFailed && g.status == metav1.ConditionTrue
	}
	job, ok := obj.(*v1alpha1.AgentSandbox)
	if !ok || !job.Finished() || g.condition == "" || g.condition == v1alpha1.ConditionGrantsApplied {
		return false
	}
	return !meta.IsStatusConditionPresentAndEqual(job.Status.Conditions, g.condition, g.status)
}

var errMet = errors.New("the goal is met")

// Wait returns once an object meets a goal, or with its condition once it no longer can or the timeout has passed.
// It looks at least once.
func (c *Client) Wait(ctx context.Context, kind v1alpha1.Kind, namespace, name string, goal Goal, timeout time.Duration) error {
	filter, deadline := &servicev1.Filter{Kind: string(kind), Namespace: namespace, Name: name}, time.Now().Add(timeout)
	for {
		// A watch says nothing of an object that went just before it began, so it is renewed every second.
		last, err := c.Get(ctx, kind, namespace, name)
		switch {
		case IsNotFound(err) && goal.condition == "", err == nil && goal.metBy(last):
			return nil
		case err != nil:
			return err
		case goal.missedBy(last):
			return fmt.Errorf("%s/%s has ended%s", kind.Singular(), name, goal.progressOf(last))
		case !time.Now().Before(deadline):
			return fmt.Errorf("timed out after %s waiting for %s/%s%s", timeout, kind.Singular(), name, goal.progressOf(last))
		}
		watchCtx, cancel := context.WithTimeout(ctx, min(time.Second, time.Until(deadline)))
		err = c.Watch(watchCtx, filter, func(obj v1alpha1.Object, deleted bool) error {
			if goal.metBy(obj) {
				return errMet
			} else if deleted || goal.missedBy(obj) {
				cancel()
			}
			return nil
		})
		// The server has the deadline too, and may be the first to act on it.
		expired := watchCtx.Err() != nil || failure.Is(err, codes.DeadlineExceeded)
		cancel()
		if errors.Is(err, errMet) {
			return nil
		}
		if !expired {
			return err
		}
	}
}

// progressOf quotes the condition that says why the goal is not met.
func (g Goal) progressOf(obj v1alpha1.Object) string {
	conditions := v1alpha1.ConditionsOf(obj)
	c := meta.FindStatusCondition(conditions, g.condition)
	if c == nil || c.Message == "" {
		c = meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	}
	if c == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf(": %s is %s (%s): %s", c.Type, c.Status, c.Reason, c.Message), ": ")
}
