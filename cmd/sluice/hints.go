package main

import (
	"fmt"

	"github.com/spf13/cobra"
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
