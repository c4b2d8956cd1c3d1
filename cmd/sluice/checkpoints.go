package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

func checkpointCommand(g *globals) *cobra.Command {
	var out outputFlag
	labels := pairsFlag{}
	command := &cobra.Command{
		Use:   "checkpoint NAME CHECKPOINT [-l K=V]...",
		Short: "Keep an actor's memory and files under a name, while the actor goes on",
		Args:  arguments(2, 2), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			actor, name, err := parseActorAndCheckpoint(args)
			if err != nil {
				return err
			}
			checkpoint, err := g.client.Checkpoint(command.Context(), &servicev1.CheckpointActorRequest{
				Namespace: g.namespace, Name: actor, Checkpoint: name, Labels: labels,
			})
			if err != nil {
				return err
			}
			return out.Changed(checkpoint, "created")
		},
	}
	command.Flags().FuncP("label", "l", "give the checkpoint a label, as `K=V` (repeatable)", labels.add)
	out.register(command)
	return command
}

func revertCommand(g *globals) *cobra.Command {
	var out outputFlag
	command := &cobra.Command{
		Use:   "revert NAME [CHECKPOINT]",
		Short: "Return an actor to a checkpoint, or to its last snapshot",
		Long: `Return an actor to a checkpoint or, without one, to its last snapshot. What it did since is discarded.
The actor keeps its identity, its audit log, its spent budget and its current grants.`,
		Args: arguments(1, 2), ValidArgsFunction: completer{g}.actorThenCheckpoint,
		RunE: func(command *cobra.Command, args []string) error {
			name, checkpoint, err := parseActorAndCheckpoint(args)
			if err != nil {
				return err
			}
			actor, err := g.client.Revert(command.Context(), g.namespace, name, checkpoint)
			if err != nil {
				return err
			}
			defer out.WarnIfNotReady(actor)
			switch {
			case checkpoint != "":
				return out.Requested(actor, "reverted to checkpoint/"+checkpoint)
			case actor.Status.Snapshot == "":
				return out.Requested(actor, "reverted to the golden snapshot")
			}
			return out.Requested(actor, "reverted to its last snapshot")
		},
	}
	out.register(command)
	return command
}

// parseActorAndCheckpoint reads NAME and, if it is there, CHECKPOINT.
func parseActorAndCheckpoint(args []string) (actor, checkpoint string, err error) {
	actor, err = parseActor(args[0])
	if len(args) == 1 {
		return actor, "", err
	}
	checkpoint, checkpointErr := parseCheckpoint(args[1])
	return actor, checkpoint, errors.Join(err, checkpointErr)
}
