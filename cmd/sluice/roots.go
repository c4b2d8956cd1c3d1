package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/roots"
)

// rootsClient is what `roots` and its subcommands share.
type rootsClient struct {
	rootsAccess
	g               *globals
	systemNamespace string
	timeout         time.Duration
}

func rootsCommand(g *globals) *cobra.Command {
	c := &rootsClient{g: g}
	var output string
	command := &cobra.Command{
		Use:   "roots [rotate|retire] [-o json]",
		Short: "Show, rotate and retire the installation's root certificates",
		Long: `Show the installation's root certificates, and the actors, jobs and pods that still trust an old one.

Sandboxes trust the gateway root. The parts of a cluster know each other by the control root.`,
		Args: arguments(0, 0),
		RunE: c.run(func(ctx context.Context, status roots.Status, _ []string) error {
			if err := checkJSONOutput(output); err != nil {
				return err
			}
			return c.show(ctx, status, output)
		}),
	}
	command.Flags().StringVarP(&output, "output", "o", "", "json")
	command.PersistentFlags().StringVar(&c.systemNamespace, "system-namespace", "sluice-system", "on a cluster, the `NAMESPACE` that Sluice is installed in")
	command.AddCommand(c.rotateCommand(), c.retireCommand())
	return command
}

func (c *rootsClient) run(do func(context.Context, roots.Status, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) (err error) {
		if c.rootsAccess = machineRoots(c.g.path(statedir.Authority)); c.g.cluster != nil {
			if c.rootsAccess, err = c.g.cluster.Roots(c.systemNamespace); err != nil {
				return err
			}
		}
		status, err := c.Status(command.Context())
		if err != nil {
			return err
		}
		return do(command.Context(), status, args)
	}
}

func (c *rootsClient) holders(ctx context.Context, status roots.Status) ([]roots.Holder, error) {
	if len(status.Gateway) == 1 {
		return nil, nil
	}
	actors, actorsErr := c.g.control().List(ctx, v1alpha1.KindActor, "")
	jobs, jobsErr := c.g.control().List(ctx, v1alpha1.KindAgentSandbox, "")
	pods, podsErr := c.Pods(ctx)
	if err := cmp.Or(actorsErr, jobsErr, podsErr); err != nil {
		return nil, fmt.Errorf("cannot tell what still trusts an old root: %w", err)
	}
	return status.Holders(slices.Concat(actors, jobs), pods), nil
}

func (c *rootsClient) show(ctx context.Context, status roots.Status, output string) error {
	holders, err := c.holders(ctx, status)
	if output == "json" {
		if err != nil {
			return err
		}
		return encode(output, struct {
			roots.Status
			Holders []roots.Holder `json:"holders"`
		}{status, append([]roots.Holder{}, holders...)})
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "KIND\tID\tSTATE\tCREATED\tEXPIRES")
	for _, kind := range []roots.Kind{roots.Gateway, roots.Control} {
		for _, root := range status.Of(kind) {
			fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\n", kind, printable.Line(string(root.ID)), printable.Line(string(root.State)),
				root.Created.UTC().Format(time.RFC3339), root.Expires.UTC().Format(time.DateOnly))
		}
	}
	if status.Step != "" {
		fmt.Fprintf(out, "\n%s\n", printable.Line(progressOf(status)))
	}
	if len(holders) > 0 {
		fmt.Fprintln(out, "\nNAMESPACE\tON AN OLD ROOT\tROOT")
	}
	for _, h := range holders {
		fmt.Fprintf(out, "%s\t%s/%s\t%s\n", h.Namespace, h.Kind, h.Name, printable.Line(string(cmp.Or(h.Root, "not recorded"))))
	}
	return errors.Join(out.Flush(), err)
}

func progressOf(status roots.Status) string {
	text := "step " + string(status.Step)
	switch {
	case status.Paused:
		text += " is complete, and the rotation is paused: `sluice roots rotate " + string(status.Rotating()) + "` finishes it"
	case status.Waiting > 0:
		text += " waits for " + strings.Join(status.WaitingFor, ", ")
	}
	if more := status.Waiting - len(status.WaitingFor); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// await returns the first status that is done. One machine's is at once.
func (c *rootsClient) await(ctx context.Context, done func(roots.Status) bool) (roots.Status, error) {
	deadline, told := time.Now().Add(c.timeout), roots.Step("")
	for ; ; time.Sleep(time.Second) {
		status, err := c.Status(ctx)
		if err != nil || done(status) {
			return status, err
		}
		progress := "the operator has not begun: check that it is running"
		if status.Step != "" {
			progress = progressOf(status)
		}
		if time.Now().After(deadline) {
			return status, fmt.Errorf("not done after %s: %s. The request stands, and `sluice roots` shows how it goes on", c.timeout, progress)
		}
		if status.Step != told && status.Step != "" {
			tell(progress)
		}
		told = status.Step
	}
}

func (c *rootsClient) registerTimeout(command *cobra.Command) {
	durationVar(command.Flags(), &c.timeout, "timeout", 15*time.Minute, "on a cluster, how long to wait; the operator goes on afterwards")
}
