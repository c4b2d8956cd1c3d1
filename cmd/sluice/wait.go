package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

func waitCommand(g *globals) *cobra.Command {
	var (
		condition string
		timeout   time.Duration
	)
	command := &cobra.Command{
		Use:   "wait KIND/NAME --for CONDITION [--timeout 60s]",
		Short: "Wait for a condition",
		Args:  arguments(1, 2), ValidArgsFunction: completer{g}.object,
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseObject(args)
			if err != nil {
				return err
			}
			goal, err := control.ParseGoal(condition)
			if err != nil {
				return fmt.Errorf("--for %w", err)
			}
			if err = g.client.Wait(command.Context(), t.kind, g.namespace, t.name, goal, timeout); err == nil {
				fmt.Println(t, "condition met")
			}
			return err
		},
	}
	command.Flags().StringVar(&condition, "for", v1alpha1.ConditionReady, "`CONDITION`, CONDITION=false, or delete")
	durationVar(command.Flags(), &timeout, "timeout", defaultWait, "how long to wait; 0 checks once")
	completeFlag(command, "for", cobra.FixedCompletions(append([]string{"delete"}, control.ConditionTypes...), noFiles))
	return command
}
