package main

import (
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
)

func usageCommand(g *globals) *cobra.Command {
	var out outputFlag
	var all bool
	command := &cobra.Command{
		Use:   "usage [-A] [-o json]",
		Short: "Show the tokens and cost of model calls, and each actor's processor time, running time and stored bytes",
		Long: `Show the tokens and cost of the calls through model gateways, by route and caller. Cost is in US dollars.
INPUT leaves out the tokens that a cache served or stored. ESTIMATED counts the requests for which the provider gave no
final count.

A second table has what each actor has used since it was created. On a cluster it needs the right to list actors.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if all {
				g.namespace = ""
			}
			report, err := g.client.Usage(command.Context(), g.namespace)
			if err != nil {
				return err
			}
			actors, err := g.client.ActorUsage(command.Context(), g.namespace)
			if failure.Is(err, codes.PermissionDenied) {
				tell("the actors are left out: " + err.Error())
			} else if err != nil {
				return err
			}
			return out.Usage(report, actors)
		},
	}
	command.Flags().BoolVarP(&all, "all-namespaces", "A", false, "show every namespace")
	out.register(command)
	return command
}
