package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/manifest"
)

const defaultWait = 60 * time.Second

// within runs a call that waits for a change to be in force.
func within(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the change is not in force everywhere after %s: `sluice describe` shows what it waits for", timeout)
	}
	return err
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
			return within(command.Context(), timeout, func(ctx context.Context) error { return apply(ctx, g, objects, options) })
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&files, "file", "f", nil, "a manifest, a directory of them, or - (repeatable)")
	flags.BoolVar(&options.Wait, "wait", false, "return once the change is in force on every actor, job and pod; fail if grants are withheld")
	flags.BoolVar(&options.DryRun, "dry-run", false, "validate and store nothing; this works with no daemon too")
	durationVar(flags, &timeout, "timeout", defaultWait, "how long to wait")
	return command
}

func apply(ctx context.Context, g *globals, objects []v1alpha1.Object, options control.ApplyOptions) error {
	results, err := g.control().Apply(ctx, objects, options)
	if options.DryRun && errors.Is(err, control.ErrNoDaemon) {
		for _, obj := range objects {
			fmt.Println(targetOf(obj), "valid (dry run)")
		}
		return nil
	}
	var withheld []string
	for _, result := range results {
		outcome := result.Result.Text()
		if options.DryRun {
			outcome += " (dry run)"
		}
		fmt.Println(target{v1alpha1.Kind(result.Ref.Kind), result.Ref.Name}, outcome)
		for _, warning := range result.Warnings {
			if options.Wait && !options.DryRun && slices.Contains(result.Withheld, warning) {
				withheld = append(withheld, warning)
			} else {
				tell("warning: " + warning)
			}
		}
	}
	if len(withheld) > 0 {
		return errors.New("the objects are stored, but grants are withheld:\n  " + strings.Join(withheld, "\n  "))
	}
	return err
}

func deleteCommand(g *globals) *cobra.Command {
	var (
		files   []string
		wait    bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use:   "delete KIND/NAME... | -f FILE [--wait]",
		Short: "Delete resources",
		Args:  arguments(0, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) error {
			objects, err := objectsToDelete(args, files, g.namespace)
			if err != nil {
				return err
			}
			var errs []error
			for _, obj := range objects {
				t := targetOf(obj)
				err := within(command.Context(), timeout, func(ctx context.Context) error {
					_, err := g.control().Delete(ctx, &servicev1.DeleteRequest{Ref: control.Ref(t.kind, obj.GetNamespace(), t.name), Wait: wait})
					return err
				})
				if errs = append(errs, err); err == nil {
					fmt.Println(t, "deleted")
				}
			}
			return errors.Join(errs...)
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&files, "file", "f", nil, "delete what these manifests name (repeatable)")
	flags.BoolVar(&wait, "wait", false, "return once it is gone and what it granted is revoked on every actor, job and pod")
	durationVar(flags, &timeout, "timeout", defaultWait, "how long to wait")
	return command
}

func objectsToDelete(args, files []string, namespace string) (objects []v1alpha1.Object, err error) {
	if (len(args) == 0) == (len(files) == 0) {
		return nil, errors.New("name what to delete either as KIND/NAME or with -f FILE")
	}
	if len(files) > 0 {
		return readObjects(files, namespace)
	}
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		t, err := parseObject([]string{prefix + arg})
		if err != nil {
			return nil, err
		}
		obj := t.kind.New()
		obj.SetNamespace(namespace)
		obj.SetName(t.name)
		objects = append(objects, obj)
	}
	return objects, nil
}
