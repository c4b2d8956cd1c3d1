package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/image"
)

func pruneCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "prune",
		Short: "Remove the images that no revision or running sandbox uses",
		Long: `Remove the images that no revision or running sandbox uses, in any namespace, such as those that sluice run pulled.
Where a daemon has used the state directory, it must be running, since it alone knows what its snapshots need.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if _, err := os.Stat(g.path(imagesDir)); errors.Is(err, fs.ErrNotExist) {
				tell("there are no images in " + g.stateDir)
				return nil
			}
			if err := checkRoot(); err != nil {
				return err
			}
			images, err := image.Open(g.path(imagesDir), image.Options{})
			if err != nil {
				return err
			}
			removed, err := images.Prune(func() ([]string, error) { return imagesOfRevisions(command.Context(), g) })
			for _, name := range removed {
				fmt.Println("removed", printable.Line(name))
			}
			if err == nil && len(removed) == 0 {
				tell("no unused images found")
			}
			return err
		},
	}
}

func imagesOfRevisions(ctx context.Context, g *globals) (images []string, _ error) {
	if _, err := os.Stat(g.path(snapshotsDir)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	revisions, err := g.control().List(ctx, v1alpha1.KindRevision, "")
	if err != nil {
		return nil, fmt.Errorf("only the daemon knows which images its snapshots need: %w", err)
	}
	for _, revision := range revisions {
		for _, container := range revision.(*v1alpha1.Revision).Spec.Containers {
			images = append(images, container.Image)
		}
	}
	return images, nil
}
