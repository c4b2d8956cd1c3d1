package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/actor"
	"github.com/sluice-dev/sluice/runtime/image"
	"github.com/sluice-dev/sluice/runtime/runsc"
)

// stopGrace is how long a workload has to exit after a signal. A second signal ends it at once.
const stopGrace = 5 * time.Second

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
			return run(g, flags, args[0], args[1:])
		},
	}
	flags.register(command.Flags())
	return command
}

func run(g *globals, flags *runFlags, imageRef string, args []string) error {
	runsc.ExpectStart()
	container, err := flags.container(imageRef, args)
	if err != nil {
		return err
	}
	opts, err := flags.options(g.namespace)
	if err != nil {
		return err
	}
	plan, err := flags.host.check()
	if err != nil {
		return err
	}
	ports, err := listenOnPorts(flags.publish)
	if err != nil {
		return err
	}
	defer ports.close()
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	host, err := plan.build(g, hostExtras{dir: runsDir, listeners: ports.addresses(), logger: logger})
	if err == nil {
		err = host.Open()
	}
	if err != nil {
		return err
	}
	report, err := newRunReport(flags.report, flags.learn)
	if err != nil {
		return err
	}

	opts.Audit = report.observe
	job := &job{flags: flags, ports: ports, signals: make(chan os.Signal, 4), started: make(chan struct{}), abandoned: make(chan struct{})}
	ready, err := job.run(host, opts, container)
	if reportErr := report.finish(ready, err); reportErr != nil {
		return reportErr
	}
	return job.exitStatus(ready, err)
}

// job ties one actor to this process's streams and signals.
type job struct {
	flags   *runFlags
	ports   publishedPorts
	actor   *actor.Actor
	signals chan os.Signal
	// started is closed once the container runs.
	started chan struct{}
	// abandoned is closed once output is no longer waited for.
	abandoned chan struct{}
	// stoppedBy is the signal that asked this process to stop, or 0.
	stoppedBy atomic.Int32
	// restore gives the user's terminal back.
	restore func()
}

// run returns once the sandbox is gone, with what ended it.
func (j *job) run(host *actor.Host, opts actor.Options, container actor.Container) (ready bool, err error) {
	progressDone := func() {}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		opts.Pull.Progress, progressDone = image.TerminalProgress(os.Stderr)
		progressDone = sync.OnceFunc(progressDone)
	}
	defer progressDone()
	j.restore = func() {}
	defer func() { j.restore() }()
	opts.Output = j.write
	opts.Started = func(master *os.File) {
		progressDone()
		if master != nil {
			j.restore = attachTerminal(master, j.flags.interactive)
		}
		close(j.started)
	}
	opts.Failing = func(failure *actor.FetchFailure) {
		if failure != nil && !container.Terminal {
			tell("not ready yet: " + failure.Message)
		}
	}
	if j.flags.interactive && !container.Terminal {
		opts.Stdin = os.Stdin
	}
	j.actor = host.NewActor(opts)

	// Catching SIGPIPE turns it into a write error, so that a closed output still ends in a teardown.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(j.signals, stopSignals(syscall.SIGQUIT)...)
	go j.handleSignals()

	if err := j.actor.Run(context.Background(), actor.Workload{Containers: []actor.Container{container}}); err != nil {
		return false, err
	}
	j.ports.serve(j.actor)
	<-j.actor.Done()
	if outcome := j.actor.Outcome(); outcome != nil {
		return true, outcome
	}
	return true, actor.ErrTerminated
}

func (j *job) write(output actor.Output) {
	to := os.Stdout
	if output.Stderr {
		to = os.Stderr
	}
	// A write to a full pipe cannot be interrupted, so it is left behind if need be.
	written, data := make(chan error, 1), bytes.Clone(output.Data)
	go func() {
		_, err := to.Write(data)
		written <- err
	}()
	var err error
	select {
	case err = <-written:
	case <-j.abandoned:
	}
	if err != nil && j.stoppedBy.CompareAndSwap(0, int32(syscall.SIGPIPE)) {
		if !errors.Is(err, syscall.EPIPE) {
			tell("stopping, since the workload's output is being lost: " + err.Error())
		}
		go j.terminate()
	}
}

// handleSignals passes the first signal on, and kills the workload if it does not take the hint.
func (j *job) handleSignals() {
	received, _ := (<-j.signals).(syscall.Signal)
	j.stoppedBy.CompareAndSwap(0, int32(received))
	select {
	case <-j.started:
		if j.actor.Signal(received) == nil {
			select {
			case <-j.signals:
			case <-time.After(stopGrace):
			}
		}
	default:
	}
	close(j.abandoned)
	j.terminate()
}

func (j *job) terminate() {
	_ = j.actor.Terminate() // The host's logger has reported it.
}

func (j *job) exitStatus(ready bool, err error) error {
	failure, _ := errors.AsType[*actor.Failure](err)
	stoppedBy := int(j.stoppedBy.Load())
	switch {
	case failure == nil && stoppedBy != 0:
		return &exitStatus{code: 128 + stoppedBy}
	case failure == nil:
		return err
	case failure.ExitCode != nil && (ready || stoppedBy != 0):
		status := &exitStatus{code: *failure.ExitCode}
		if failure.OutOfMemory || failure.Reason == actor.SandboxFailed {
			status.err = errors.New(failure.Message)
		}
		return status
	case failure.Reason == actor.ImagePullFailed || failure.Reason == actor.SandboxFailed || j.flags.readyz == "":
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
