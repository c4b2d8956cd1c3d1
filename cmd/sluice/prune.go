package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/machine"
)

func pruneCommand(g *globals) *cobra.Command {
	var orphans, otherInstallations bool
	command := &cobra.Command{
		Use:   "prune [--orphans]",
		Short: "Remove unused images, or the sandboxes and snapshots that the store does not know",
		Long: `Remove the images that no revision, orphan or running sandbox uses, in any namespace, such as those that sluice run pulled.
Where a daemon has used the state directory, it must be running, since it alone knows what its snapshots need.

With --orphans, delete instead the sandboxes, snapshots and logs that the store does not know. That cannot be undone:
sluice doctor lists them, and sluice recover makes actors of them.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			switch {
			case orphans:
				return pruneOrphans(command.Context(), g, otherInstallations)
			case otherInstallations:
				return errors.New("--other-installations needs --orphans")
			case g.onCluster:
				return errors.New("`sluice prune` removes images on this machine only: remove --kubeconfig and --context, or add --orphans")
			}
			return pruneImages(command.Context(), g)
		},
	}
	command.Flags().BoolVar(&orphans, "orphans", false, "delete the sandboxes, snapshots and logs that the store does not know")
	command.Flags().BoolVar(&otherInstallations, "other-installations", false, "with --orphans, also the snapshots that other installations made in the snapshot store")
	return command
}

func pruneImages(ctx context.Context, g *globals) error {
	removed, err := machine.PruneImages(statedir.Dir(g.stateDir), func() ([]string, error) { return imagesOfSnapshots(ctx, g) })
	if errors.Is(err, machine.ErrNoImages) {
		tell("there are no images in " + g.stateDir)
		return nil
	}
	for _, name := range removed {
		fmt.Println("removed", printable.Line(name))
	}
	if err == nil && len(removed) == 0 {
		tell("no unused images found")
	}
	return err
}

func imagesOfSnapshots(ctx context.Context, g *globals) (images []string, _ error) {
	// The orphans come first, since one that is recovered meanwhile has a revision afterwards.
	found, err := g.client.Service.ListOrphans(ctx, &servicev1.ListOrphansRequest{})
	var revisions []v1alpha1.Object
	if err == nil {
		revisions, err = g.client.List(ctx, v1alpha1.KindRevision, "")
	}
	if err != nil {
		return nil, fmt.Errorf("only the daemon knows which images its snapshots need: %w", err)
	}
	for _, orphan := range found.GetOrphans() {
		images = append(images, orphan.Images...)
	}
	for _, revision := range revisions {
		for _, container := range revision.(*v1alpha1.Revision).Spec.Containers {
			images = append(images, container.Image)
		}
	}
	return images, nil
}
