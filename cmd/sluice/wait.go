package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

var conditionTypes = []string{
	v1alpha1.ConditionReady, v1alpha1.ConditionStartupFetchFailed, v1alpha1.ConditionGrantsApplied,
	v1alpha1.ConditionEnforced, v1alpha1.ConditionSuspended, v1alpha1.ConditionComplete, v1alpha1.ConditionFailed,
}

// goal is what wait waits for: a condition's status or, with no condition, the object's deletion.
type goal struct {
	condition string
	status    metav1.ConditionStatus
}

func parseGoal(text string) (goal, error) {
	if strings.EqualFold(text, "delete") {
		return goal{}, nil
	}
	name, status, given := strings.Cut(strings.TrimPrefix(text, "condition="), "=")
	if strings.EqualFold(name, string(v1alpha1.SandboxSucceeded)) {
		name = v1alpha1.ConditionComplete
	}
	i := slices.IndexFunc(conditionTypes, func(known string) bool { return strings.EqualFold(known, name) })
	switch {
	case i >= 0 && (!given || strings.EqualFold(status, "true")):
		return goal{conditionTypes[i], metav1.ConditionTrue}, nil
	case i >= 0 && strings.EqualFold(status, "false"):
		return goal{conditionTypes[i], metav1.ConditionFalse}, nil
	}
	return goal{}, fmt.Errorf("--for %q is not `delete` or CONDITION[=true|false]: the conditions are %s",
		text, strings.Join(conditionTypes, ", "))
}

// metBy ignores a condition that speaks of an earlier generation.
func (g goal) metBy(obj v1alpha1.Object) bool {
	c := meta.FindStatusCondition(v1alpha1.ConditionsOf(obj), g.condition)
	return c != nil && c.Status == g.status && c.ObservedGeneration >= obj.GetGeneration()
}

// missedBy reports whether obj is a job that has ended some other way.
func (g goal) missedBy(obj v1alpha1.Object) bool {
	job, ok := obj.(*v1alpha1.AgentSandbox)
	if !ok || !job.Finished() || g.condition == "" || g.condition == v1alpha1.ConditionGrantsApplied {
		return false
	}
	return !meta.IsStatusConditionPresentAndEqual(job.Status.Conditions, g.condition, g.status)
}

func waitCommand(g *globals) *cobra.Command {
	var (
		condition string
		timeout   time.Duration
	)
	command := &cobra.Command{
		Use:   "wait KIND/NAME --for CONDITION [--timeout 60s]",
		Short: "Wait for a condition",
		Args:  arguments(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseObject(args)
			if err != nil {
				return err
			}
			goal, err := parseGoal(condition)
			if err == nil {
				err = wait(command.Context(), g, t, goal, timeout)
			}
			if err == nil {
				fmt.Println(t, "condition met")
			}
			return err
		},
	}
	command.Flags().StringVar(&condition, "for", v1alpha1.ConditionReady, "`CONDITION`, CONDITION=false, or delete")
	durationVar(command.Flags(), &timeout, "timeout", defaultWait, "how long to wait; 0 checks once")
	return command
}

var errMet = errors.New("the goal is met")

func wait(ctx context.Context, g *globals, t target, goal goal, timeout time.Duration) error {
	client, deadline := g.control(), time.Now().Add(timeout)
	for {
		// A watch says nothing of an object that went just before it began, so it is renewed every second.
		last, err := client.Get(ctx, t.kind, g.namespace, t.name)
		switch {
		case control.IsNotFound(err) && goal.condition == "", err == nil && goal.metBy(last):
			return nil
		case err != nil:
			return err
		case goal.missedBy(last):
			return fmt.Errorf("%s has ended%s", t, standing(last, goal))
		case !time.Now().Before(deadline):
			return fmt.Errorf("timed out after %s waiting for %s%s", timeout, t, standing(last, goal))
		}
		watchCtx, cancel := context.WithTimeout(ctx, min(time.Second, time.Until(deadline)))
		err = client.Watch(watchCtx, &servicev1.Filter{Kind: string(t.kind), Namespace: g.namespace, Name: t.name}, func(event control.Event) error {
			if goal.metBy(event.Object) {
				return errMet
			} else if event.Deleted || goal.missedBy(event.Object) {
				cancel()
			}
			return nil
		})
		expired := watchCtx.Err() != nil
		cancel()
		if errors.Is(err, errMet) {
			return nil
		}
		if !expired {
			return err
		}
	}
}

func standing(obj v1alpha1.Object, goal goal) string {
	conditions := v1alpha1.ConditionsOf(obj)
	c := meta.FindStatusCondition(conditions, goal.condition)
	if c == nil || c.Message == "" {
		c = meta.FindStatusCondition(conditions, v1alpha1.ConditionReady)
	}
	if c == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf(": %s is %s (%s): %s", c.Type, c.Status, c.Reason, c.Message), ": ")
}
