package main

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func logsCommand(g *globals) *cobra.Command {
	var (
		follow    bool
		container string
	)
	command := &cobra.Command{
		Use:   "logs [-f] NAME|KIND/NAME",
		Short: "Show the output of an actor, or of a source's golden build",
		Long: `Show the output of an actor, or of a source's golden build. On a terminal, control characters are shown as
escapes. A pipe or a file gets the bytes as they were written.`,
		Args: arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseActorOrObject(args[0])
			if err != nil {
				return err
			}
			worker, id, err := locate(command.Context(), g, t, logStream, follow)
			if err != nil {
				return err
			}
			stream, err := worker.Logs(command.Context(), &workerv1.LogsRequest{Id: id, Follow: follow})
			if err != nil {
				return workerError(err)
			}
			escape := term.IsTerminal(int(os.Stdout.Fd()))
			return receive(stream, func(entry *workerv1.LogEntry) error {
				if container != "" && entry.GetContainer() != container {
					return nil
				}
				text := string(entry.GetData())
				if escape {
					text = printable.Text(text)
				}
				_, err := os.Stdout.WriteString(text)
				return err
			})
		},
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on to show new output")
	command.Flags().StringVarP(&container, "container", "c", "", "show only the container with this `NAME`")
	return command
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
