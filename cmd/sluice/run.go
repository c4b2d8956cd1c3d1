package main

import (
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/actor"
	"github.com/sluice-dev/sluice/runtime/foreground"
	"github.com/sluice-dev/sluice/runtime/runsc"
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
			runsc.ExpectStart()
			config, err := flags.config(g, args[0], args[1:])
			if err != nil {
				return err
			}
			outcome, err := foreground.Run(config)
			if err != nil {
				return err
			}
			return runStatus(outcome, flags.readyz != "")
		},
	}
	flags.register(command.Flags())
	return command
}

// runStatus turns the end of a workload into the command's.
func runStatus(outcome foreground.Outcome, probed bool) error {
	failure, _ := errors.AsType[*actor.Failure](outcome.Err)
	switch {
	case failure == nil && outcome.StoppedBy != 0:
		return &exitStatus{code: 128 + int(outcome.StoppedBy)}
	case failure == nil:
		return outcome.Err
	case failure.ExitCode != nil && (outcome.Ready || outcome.StoppedBy != 0):
		status := &exitStatus{code: *failure.ExitCode}
		if failure.OutOfMemory || failure.Reason == actor.SandboxFailed {
			status.err = errors.New(failure.Message)
		}
		return status
	case failure.Reason == actor.ImagePullFailed || failure.Reason == actor.SandboxFailed || !probed:
		return errors.New(failure.Message)
	case failure.Reason == actor.StartupFetchFailed:
		return &exitStatus{exitFetchFailed, errors.New("StartupFetchFailed (" + failure.Fetch.Reason + "): " + failure.Message)}
	}
	return &exitStatus{exitNotReady, failure}
}

// attachTerminal joins the user's terminal to the container's, and returns what gives it back.
func attachTerminal(master *os.File, interactive bool) (restore func()) {
	resize := func(size terminal.Size) { _ = terminal.Resize(master, size) } // Fails only once the container is gone.
	resize(terminalSize())
	if interactive {
		go func() {
			if _, err := master.ReadFrom(os.Stdin); err == nil {
				_, _ = master.Write([]byte{terminal.EndOfInput})
			}
		}()
	}
	return takeTerminal(interactive, resize)
}
