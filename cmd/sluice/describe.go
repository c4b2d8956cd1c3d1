package main

import (
	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

func describeCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "describe NAME|KIND/NAME",
		Short: "Show a resource with its conditions and events",
		Args:  arguments(1, 2), ValidArgsFunction: completer{g}.object,
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseObject(args)
			if _, notAKind := parseKind(args[0]); len(args) == 1 && notAKind != nil {
				t, err = parseActorOrObject(args[0])
			}
			if err != nil {
				return err
			}
			obj, err := g.client.Get(command.Context(), t.kind, g.namespace, t.name)
			if err != nil {
				return g.client.SuggestSource(command.Context(), t.in(g.namespace), err)
			}
			events, err := g.client.Service.ListEvents(command.Context(), &servicev1.ListEventsRequest{Ref: t.in(g.namespace)})
			if err != nil {
				return err
			}
			return textPrinter().Describe(obj, events.GetEvents())
		},
	}
}
