package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/control"
)

func copyCommand(g *globals) *cobra.Command {
	var container string
	command := &cobra.Command{
		Use:   "cp NAME:PATH LOCAL | LOCAL NAME:PATH",
		Short: "Copy a file or directory out of or into an actor",
		Long: `Copy a file or directory out of or into an actor. The image needs no tar or shell.

As with cp -r, a destination that is a directory receives the copy inside it, and a source of DIR/. copies the
contents. What is copied in belongs to the container's user. Write a local path with a colon as ./PATH.`,
		Args: arguments(2, 2), ValidArgsFunction: completer{g}.actorOrFile,
		RunE: func(command *cobra.Command, args []string) error {
			fromActor, from := splitRemote(args[0])
			toActor, to := splitRemote(args[1])
			switch {
			case (fromActor == "") == (toActor == "") || from == "" || to == "":
				return errors.New("give one side as NAME:PATH and the other as a local path")
			case fromActor != "":
				return g.client.CopyOut(command.Context(), control.ActorPath{Namespace: g.namespace, Actor: fromActor, Container: container, Path: from}, to)
			}
			return g.client.CopyIn(command.Context(), from, control.ActorPath{Namespace: g.namespace, Actor: toActor, Container: container, Path: to})
		},
	}
	command.Flags().StringVarP(&container, "container", "c", "", containerUsage)
	return command
}

// splitRemote returns no actor for a local path.
func splitRemote(arg string) (actor, path string) {
	if actor, path, ok := strings.Cut(arg, ":"); ok && actor != "" && !strings.Contains(actor, "/") {
		return actor, path
	}
	return "", arg
}
