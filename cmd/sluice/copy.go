package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/operator/control"
)

func copyCommand(g *globals) *cobra.Command {
	var remote control.ActorPath
	command := &cobra.Command{
		Use:   "cp NAME:PATH LOCAL | LOCAL NAME:PATH",
		Short: "Copy a file or directory out of or into an actor",
		Long: `Copy a file or directory out of or into an actor. The image needs no tar or shell.

As with cp -r, a destination that is a directory receives the copy inside it, and a source of DIR/. copies the
contents. What is copied in belongs to the container's user, unless -u names another. Write a local path with a colon as
./PATH. A LOCAL of - is a tar stream: on standard output, or on standard input to be extracted into a directory.`,
		Args: arguments(2, 2), ValidArgsFunction: completer{g}.actorOrFile,
		RunE: func(command *cobra.Command, args []string) error {
			fromActor, from := splitRemote(args[0])
			toActor, to := splitRemote(args[1])
			if (fromActor == "") == (toActor == "") || from == "" || to == "" {
				return errors.New("give one side as NAME:PATH and the other as a local path")
			}
			if remote.Namespace, remote.Actor, remote.Path = g.namespace, toActor, to; fromActor != "" {
				remote.Actor, remote.Path = fromActor, from
			}
			switch ctx := command.Context(); {
			case args[0] == "-":
				return g.client.Extract(ctx, os.Stdin, remote)
			case toActor != "":
				return g.client.CopyIn(ctx, from, remote)
			case to == "-":
				return g.client.Archive(ctx, remote, os.Stdout)
			default:
				// An interrupted copy removes its unfinished file first. A second signal does not wait for that.
				ctx, stop := signal.NotifyContext(ctx, process.StopSignals()...)
				defer context.AfterFunc(ctx, stop)()
				return g.client.CopyOut(ctx, remote, to)
			}
		},
	}
	command.Flags().StringVarP(&remote.Container, "container", "c", "", containerUsage)
	command.Flags().StringVarP(&remote.User, "user", "u", "", "read and write with the rights of `USER[:GROUP]` (default: root's)")
	return command
}

// splitRemote returns no actor for a local path.
func splitRemote(arg string) (actor, path string) {
	if actor, path, ok := strings.Cut(arg, ":"); ok && actor != "" && !strings.Contains(actor, "/") {
		return actor, path
	}
	return "", arg
}
