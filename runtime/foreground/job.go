package foreground

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/image"
)

// stopGrace is how long a workload has to exit after a signal. A second signal ends it at once.
const stopGrace = 5 * time.Second

// job ties one actor to this process's streams and signals.
type job struct {
	Config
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
func (j *job) run(host *actor.Host, container actor.Container, opts actor.Options) (ready bool, err error) {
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
			j.restore = terminal.Attach(master, j.Interactive)
		}
		close(j.started)
	}
	opts.Failing = func(failure *actor.FetchFailure) {
		if failure != nil && !container.Terminal {
			j.Tell("not ready yet: " + failure.Message)
		}
	}
	if j.Interactive && !container.Terminal {
		opts.Stdin = os.Stdin
	}
	j.actor = host.NewActor(opts)

	// Catching SIGPIPE turns it into a write error, so that a closed output still ends in a teardown.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(j.signals, process.StopSignals(syscall.SIGQUIT)...)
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
			j.Tell("stopping, since the workload's output is being lost: " + err.Error())
		}
		go j.terminate()
	}
}

// handleSignals passes the first signal on, and kills the workload if it has not exited after stopGrace.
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
