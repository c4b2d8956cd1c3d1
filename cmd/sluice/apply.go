package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/manifest"
)

const defaultWait = 60 * time.Second

// within runs a call that waits for a change to be in force.
func within[T any](ctx context.Context, timeout time.Duration, change string, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := call(ctx)
	if failure.Is(err, codes.DeadlineExceeded) {
		err = notInForce(change, timeout)
	}
	return result, err
}

func notInForce(change string, timeout time.Duration) error {
	return fmt.Errorf("%s is not in force everywhere after %s: `sluice describe` shows what it waits for", change, timeout)
}

func readObjects(files []string, namespace string) (objects []v1alpha1.Object, err error) {
	documents, err := manifest.Read(files, os.Stdin, namespace)
	for _, doc := range documents {
		objects = append(objects, doc.Object)
	}
	return objects, err
}

func applyCommand(g *globals) *cobra.Command {
	var (
		files   []string
		options control.ApplyOptions
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "apply -f FILE|DIR|- [--wait] [--dry-run]",
		Short: "Create or replace resources, all of them or none",
		Args:  arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if len(files) == 0 {
				return errors.New("name the manifests with -f FILE, -f DIR, or -f - for standard input")
			}
			objects, err := readObjects(files, g.namespace)
			if err != nil {
				return err
			}
			results, err := within(command.Context(), timeout, "the change", func(ctx context.Context) ([]*servicev1.Applied, error) {
				return g.client.Apply(ctx, objects, options)
			})
			if options.DryRun && errors.Is(err, control.ErrNoDaemon) {
				for _, obj := range objects {
					fmt.Println(targetOf(obj), "valid (dry run)")
				}
				return nil
			}
			return errors.Join(err, textPrinter().Applied(results, options))
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&files, "file", "f", nil, "a manifest, a directory of them, or - (repeatable)")
	flags.BoolVar(&options.Wait, "wait", false, "return once the change is in force on every actor, job and pod; fail if grants are withheld")
	flags.BoolVar(&options.DryRun, "dry-run", false, "validate and store nothing; this works with no daemon too")
	durationVar(flags, &timeout, "timeout", defaultWait, "how long to wait")
	return command
}
