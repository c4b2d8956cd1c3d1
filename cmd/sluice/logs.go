package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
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
			if t.kind == v1alpha1.KindAgentSandbox && g.cluster != nil {
				return g.cluster.JobLogs(command.Context(), g.namespace, t.name, follow, out)
			}
			worker, id, err := locate(command.Context(), g, t, logStream, follow)
			if err != nil {
				return err
			}
			open := func(ctx context.Context, follow bool) (workerv1.Worker_LogsClient, error) {
				return worker.Logs(ctx, &workerv1.LogsRequest{Id: id, Follow: follow})
			}
			return followRecords(command.Context(), g, t, follow, open, func(entry *workerv1.LogEntry) error {
				if container != "" && entry.GetContainer() != container {
					return nil
				}
				_, err := out.Write(entry.GetData())
				return err
			})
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

func receive[Message any](stream grpc.ServerStreamingClient[Message], each func(*Message) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = each(message)
		}
		if err != nil {
			return workerError(err)
		}
	}
}
