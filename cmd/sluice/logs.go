package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func logsCommand(g *globals) *cobra.Command {
	var (
		follow    bool
		container string
	)
	command := &cobra.Command{
		Use:   "logs [-f] NAME|KIND/NAME",
		Short: "Show the output of an actor, a job, or a source's golden build",
		Long: `Show the output of an actor, a job, or a source's golden build. On a terminal, control characters are shown as
escapes. A pipe or a file gets the bytes as they were written.`,
		Args: arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseActorOrObject(args[0])
			if err != nil {
				return err
			}
			var out io.Writer = os.Stdout
			if term.IsTerminal(int(os.Stdout.Fd())) {
				out = escaping{out}
			}
			request := &servicev1.LogsRequest{Ref: control.Ref(t.kind, g.namespace, t.name), Follow: follow, Container: container}
			return suggestSource(command.Context(), g, t, g.control().Logs(command.Context(), request, func(entry *workerv1.LogEntry) error {
				_, err := out.Write(entry.GetData())
				return err
			}))
		},
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on to show new output")
	command.Flags().StringVarP(&container, "container", "c", "", "show only the container with this `NAME`")
	return command
}

// escaping shows control characters as escapes.
type escaping struct{ to io.Writer }

func (e escaping) Write(data []byte) (int, error) {
	_, err := io.WriteString(e.to, printable.Text(string(data)))
	return len(data), err
}
