package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/doctor"
	"github.com/sluice-dev/sluice/runtime/machine"
)

func doctorCommand(g *globals) *cobra.Command {
	var runscPath string
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run sandboxes, and list the orphans",
		Args:  arguments(0, 0),
		RunE:  func(command *cobra.Command, _ []string) error { return runDoctor(command.Context(), g, runscPath) },
	}
	registerRunscFlag(command.Flags(), &runscPath)
	// This is the workload of the sandbox that doctor tries.
	command.AddCommand(&cobra.Command{Use: "idle", Hidden: true, Run: func(*cobra.Command, []string) { time.Sleep(time.Hour) }})
	return command
}

// checkup prints findings.
type checkup struct{}

func (c *checkup) report(subject, finding string, err error, needed bool) {
	mark := "ok"
	if err != nil {
		mark, finding = "note", err.Error()
		if needed {
			mark = "FAIL"
		}
	}
	fmt.Printf("%-5s %-10s %s\n", mark, subject, printable.Line(finding))
}

func runDoctor(ctx context.Context, g *globals, runscPath string) error {
	var c checkup
	if g.onCluster {
		c.reportOrphans(ctx, g)
		return nil
	}
	usable := doctor.Check(ctx, machine.Config{StateDir: statedir.Dir(g.stateDir), RunscPath: runscPath}, func(f doctor.Finding) {
		c.report(f.Subject, f.Detail, f.Err, f.Needed)
	})
	_, err := g.client.List(ctx, v1alpha1.KindSandboxTemplate, g.namespace)
	c.report("daemon", "answers at "+g.path(statedir.ControlSocket), err, false)
	if err == nil {
		c.reportOrphans(ctx, g)
	}
	if !usable {
		return &exitStatus{code: exitError}
	}
	return nil
}
