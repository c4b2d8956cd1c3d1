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

// report prints a finding.
func report(f doctor.Finding) {
	mark := "ok"
	if f.Err != nil {
		mark, f.Detail = "note", f.Err.Error()
		if f.Needed {
			mark = "FAIL"
		}
	}
	fmt.Printf("%-5s %-10s %s\n", mark, f.Subject, printable.Line(f.Detail))
}

func runDoctor(ctx context.Context, g *globals, runscPath string) error {
	if g.onCluster {
		reportOrphans(ctx, g)
		return nil
	}
	usable := doctor.Check(ctx, machine.Config{StateDir: statedir.Dir(g.stateDir), RunscPath: runscPath}, report)
	_, err := g.client.List(ctx, v1alpha1.KindSandboxTemplate, g.namespace)
	report(doctor.Finding{Subject: "daemon", Detail: "answers at " + g.path(statedir.ControlSocket), Err: err})
	if err == nil {
		reportOrphans(ctx, g)
	}
	return failUnless(usable)
}
