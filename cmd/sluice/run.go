package main

import (
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/foreground"
)

func runCommand(g *globals) *cobra.Command {
	flags := &runFlags{}
	command := &cobra.Command{
		Use:   "run [flags] IMAGE [-- COMMAND...]",
		Short: "Run one workload in a sandbox, with no daemon",
		Long: `Run one workload in a sandbox, with no daemon. It reaches only what --allow and -f grant.

IMAGE is a registry reference, oci:DIR[:TAG], docker-archive:FILE or dir:PATH. As under Docker, COMMAND replaces the
image's CMD and follows its ENTRYPOINT.

The workload's output and exit code pass through. With --readyz, the exit code is 69 if a start-up fetch failed and 70
if the workload did not become ready for another reason. Sluice's own errors exit with 125.`,
		Example: "  sluice run --allow pypi.org --allow files.pythonhosted.org python:3.13 -- pip download requests",
		Args:    arguments(1, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) error {
			if dash := command.ArgsLenAtDash(); dash > 1 {
				return errors.New("only IMAGE may come before `--`")
			}
			foreground.ExpectStart()
			config, err := flags.config(g, args[0], args[1:])
			if err != nil {
				return err
			}
			outcome, err := foreground.Run(config)
			if err != nil {
				return err
			}
			return runStatus(outcome)
		},
	}
	flags.register(command.Flags())
	return command
}

// runStatus turns the end of a workload into the command's.
func runStatus(outcome foreground.Outcome) error {
	switch outcome.Ending {
	case foreground.Exited:
		return &exitStatus{outcome.ExitCode, outcome.Err}
	case foreground.FetchFailed:
		return &exitStatus{exitFetchFailed, outcome.Err}
	case foreground.NotReady:
		return &exitStatus{exitNotReady, outcome.Err}
	}
	return outcome.Err
}

// attachTerminal joins the user's terminal to the container's, and returns what gives it back.
func attachTerminal(master *os.File, interactive bool) (restore func()) {
	resize := func(size terminal.Size) { _ = terminal.Resize(master, size) } // Fails only once the container is gone.
	resize(terminal.UserSize())
	if interactive {
		go func() {
			if _, err := master.ReadFrom(os.Stdin); err == nil {
				_, _ = master.Write([]byte{terminal.EndOfInput})
			}
		}()
	}
	return terminal.Take(interactive, resize)
}
