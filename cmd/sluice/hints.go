package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// suggestFor has what other tools call each command.
var suggestFor = map[string][]string{
	"get": {"ps", "ls", "list", "status"}, "describe": {"inspect"}, "delete": {"rm", "kill"},
	"serve": {"start", "daemon", "up"}, "suspend": {"stop", "pause"}, "prune": {"rmi", "gc"},
}

func explainFlagError(command *cobra.Command, err error) error {
	// The arguments so far are an image or an actor, and a program, whose flag this more likely is.
	if (command.Name() == "run" || command.Name() == "exec") && command.Flags().NArg() > 1 {
		return fmt.Errorf("%w: put -- before the command, as in `sluice %s`", err, command.Use)
	}
	return fmt.Errorf("%w: see `%s --help`", err, command.CommandPath())
}

// suggestSource adds to the error about a missing actor the source that has its name, if one does.
func suggestSource(ctx context.Context, g *globals, t target, err error) error {
	if t.kind != v1alpha1.KindActor || !control.IsNotFound(err) {
		return err
	}
	for _, t.kind = range []v1alpha1.Kind{v1alpha1.KindSandboxTemplate, v1alpha1.KindAgent} {
		if _, missing := g.client.Get(ctx, t.kind, g.namespace, t.name); missing == nil {
			return fmt.Errorf("%w: did you mean %s?", err, t)
		}
	}
	return err
}
