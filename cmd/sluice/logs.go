package main

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func logsCommand(g *globals) *cobra.Command {
	var request servicev1.LogsRequest
	command := &cobra.Command{
		Use:   "logs [-f] NAME|KIND/NAME",
		Short: "Show the output of an actor, a job, or a source's golden build",
		Long: `Show the output of an actor, a job, or a source's golden build. On a terminal, control characters are shown as
escapes. A pipe or a file gets the bytes as they were written.`,
		Args: arguments(1, 1), ValidArgsFunction: completer{g}.actorOrObject,
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseActorOrObject(args[0])
			if err != nil {
				return err
			}
			request.Ref = t.in(g.namespace)
			escape := term.IsTerminal(int(os.Stdout.Fd()))
			return g.client.SuggestSource(command.Context(), request.Ref, g.client.Logs(command.Context(), &request, func(entry *workerv1.LogEntry) error {
				if escape {
					entry.Data = []byte(printable.Text(string(entry.Data)))
				}
				_, err := os.Stdout.Write(entry.Data)
				return err
			}))
		},
	}
	command.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on to show new output")
	command.Flags().StringVarP(&request.Container, "container", "c", "", "show only the container with this `NAME`")
	return command
}
