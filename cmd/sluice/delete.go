package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/printer"
)

// deletesAtOnce lets deletions share the commits of the store.
const deletesAtOnce = 200

func deleteCommand(g *globals) *cobra.Command {
	var (
		s       selection
		files   []string
		wait    bool
		timeout time.Duration
	)
	command := &cobra.Command{
		Use: "delete KIND/NAME... | KIND -l SELECTOR | -f FILE [--wait]", Short: "Delete resources", ValidArgsFunction: completer{g}.objects,
		RunE: func(command *cobra.Command, args []string) error {
			if err := selectToDelete(command.Context(), g, &s, args, files); err != nil {
				return err
			}
			deletions := progress{timeout: timeout}
			return s.each("deleted", deletesAtOnce, func(obj v1alpha1.Object) (v1alpha1.Object, error) {
				// One that -l matched has its UID, so another that has taken its name since is left alone.
				request := &servicev1.DeleteRequest{Ref: targetOf(obj).in(obj.GetNamespace()), Uid: string(obj.GetUID()), Wait: wait}
				deleted := obj
				stalled, err := deletions.run(command.Context(), func(ctx context.Context) (err error) {
					if s.out.Format == printer.Text {
						// Only its name is printed, and decoding it would be a tenth of the work.
						_, err = g.client.Service.Delete(ctx, request)
					} else {
						deleted, err = g.client.Delete(ctx, request)
					}
					return err
				})
				if stalled {
					err = notInForce("the deletion of "+targetOf(obj).String(), timeout)
				}
				return deleted, err
			})
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&files, "file", "f", nil, "delete what these manifests name (repeatable)")
	flags.BoolVar(&wait, "wait", false, "return once it is gone and what it granted is revoked on every actor, job and pod")
	durationVar(flags, &timeout, "timeout", defaultWait, "how long to wait for the next deletion to finish")
	s.register(command)
	return command
}

func selectToDelete(ctx context.Context, g *globals, s *selection, args, files []string) (err error) {
	switch {
	case (len(args) == 0) == (len(files) == 0), s.selector != "" && (len(args) != 1 || strings.Contains(args[0], "/")):
		return errors.New("name what to delete in one way: as KIND/NAME, as KIND with -l SELECTOR, or with -f FILE")
	case len(files) > 0:
		s.objects, err = readObjects(files, g.namespace)
		return err
	case s.selector != "":
		kind, err := parseKind(args[0])
		if err != nil {
			return err
		}
		return s.match(ctx, g, kind)
	}
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		t, err := parseObject([]string{prefix + arg})
		if err != nil {
			return err
		}
		s.add(g.namespace, t)
	}
	return nil
}
