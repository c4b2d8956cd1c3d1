package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/printer"
)

func getCommand(g *globals) *cobra.Command {
	var (
		out        outputFlag
		selector   selectorFlag
		watch, all bool
	)
	command := &cobra.Command{
		Use:   "get KIND[/NAME] [-l SELECTOR] [-o json|yaml|name] [-w]",
		Short: "List resources, or show one",
		Args:  arguments(1, 2), ValidArgsFunction: completer{g}.kindThenName,
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseTarget(args)
			if err != nil {
				return err
			}
			filter := &servicev1.Filter{Kind: string(t.kind), Namespace: g.namespace, Name: t.name, LabelSelector: string(selector)}
			if out.Namespaces = all && t.name == ""; out.Namespaces {
				filter.Namespace = ""
			}
			switch {
			case t.name != "" && selector != "":
				return errors.New("give either a name or -l SELECTOR")
			case watch:
				return g.client.Watch(command.Context(), filter, out.Event)
			case t.name != "":
				obj, err := g.client.Get(command.Context(), t.kind, g.namespace, t.name)
				if err != nil {
					return err
				}
				return out.Object(obj)
			}
			objects, err := g.client.Select(command.Context(), filter)
			if err != nil {
				return err
			}
			if len(objects) == 0 && out.Format == printer.Text {
				tell("no " + t.kind.Plural() + " found")
			}
			return out.List(objects)
		},
	}
	command.Flags().BoolVarP(&watch, "watch", "w", false, "go on to show each change")
	command.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list every namespace")
	selector.register(command)
	out.register(command, "yaml", "name")
	return command
}
