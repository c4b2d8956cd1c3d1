package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

// orphansShown bounds the orphans of other installations that doctor lists.
const orphansShown = 10

func recoverCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "recover",
		Short: "Make actors of the sandboxes and snapshots that the store does not know",
		Long: `Make actors of the sandboxes and snapshots that the store does not know, as after the restore of an older store.
Each returns to its own namespace, under its own name if that is free. sluice doctor lists them first.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			outcomes, err := g.control().Recover(command.Context(), g.namespace)
			if err != nil {
				return err
			}
			return showOutcomes(outcomes, "no orphan holds an actor's work", func(o *servicev1.Orphan) string {
				return fmt.Sprintf("actor/%s recovered in namespace %s, from %s %s", o.Actor, o.Namespace, o.Kind.Text(), o.Name)
			})
		},
	}
}

func pruneOrphans(ctx context.Context, g *globals, otherInstallations bool) error {
	outcomes, err := g.control().PruneOrphans(ctx, otherInstallations)
	if err != nil {
		return err
	}
	found := len(outcomes)
	outcomes = slices.DeleteFunc(outcomes, func(o *servicev1.OrphanOutcome) bool { return o.Orphan.OtherInstallation && !otherInstallations })
	err = showOutcomes(outcomes, "no orphans of this installation found", func(o *servicev1.Orphan) string { return "removed " + describeOrphan(o) })
	if kept := found - len(outcomes); kept > 0 {
		tell(fmt.Sprintf("kept %d that another installation made, and may be using: if it is gone for good, add --other-installations", kept))
	}
	return err
}

// showOutcomes prints a line for each orphan, and fails if any did.
func showOutcomes(outcomes []*servicev1.OrphanOutcome, none string, done func(*servicev1.Orphan) string) (err error) {
	if len(outcomes) == 0 {
		tell(none)
	}
	for _, outcome := range outcomes {
		if outcome.Failed {
			err = &exitStatus{code: exitError}
		}
		if !outcome.Done {
			tell(fmt.Sprintf("left %s: %s", describeOrphan(outcome.Orphan), outcome.Note))
			continue
		}
		fmt.Println(printable.Line(done(outcome.Orphan)))
		if outcome.Note != "" {
			tell(outcome.Note)
		}
	}
	return err
}

func describeOrphan(o *servicev1.Orphan) string {
	text := fmt.Sprint(o.Kind.Text(), " ", o.Name)
	if o.Actor != "" {
		text += fmt.Sprintf(" of actor/%s in namespace %s", o.Actor, o.Namespace)
	}
	if o.Created != nil {
		text += ", made " + o.Created.AsTime().Format(time.RFC3339)
	}
	if o.OtherInstallation {
		text += " by another installation"
	}
	return text
}

// reportOrphans is doctor's part on them.
func (c *checkup) reportOrphans(ctx context.Context, g *globals) {
	orphans, err := g.control().Orphans(ctx)
	if len(orphans) > 0 {
		err = fmt.Errorf("the store does not know these %d, which are kept without egress: "+
			"`sluice recover` makes actors of the sandboxes and snapshots, and `sluice prune --orphans` deletes them", len(orphans))
	}
	if err == nil {
		c.report("store", "knows every sandbox and snapshot", nil, false)
		return
	}
	c.report("orphans", "", err, false)
	others := 0
	for _, orphan := range orphans {
		if orphan.OtherInstallation {
			if others++; others > orphansShown {
				continue
			}
		}
		fmt.Printf("%17s%s\n", "", printable.Line(describeOrphan(orphan)))
	}
	if others > orphansShown {
		fmt.Printf("%17sand %d more of other installations\n", "", others-orphansShown)
	}
}
