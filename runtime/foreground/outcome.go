package foreground

import (
	"errors"
	"syscall"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
)

// Ending is the way in which a run ended.
type Ending int

// The endings.
const (
	// Exited means that the workload exited, or that this process got a signal.
	Exited Ending = iota
	// FetchFailed means that a probed workload did not become ready because a fetch failed.
	FetchFailed
	// NotReady means that a probed workload did not become ready for another reason.
	NotReady
	// Failed means that the image could not be pulled, or the sandbox or the workload could not be started.
	Failed
)

// Outcome says how a run ended.
type Outcome struct {
	Ending Ending
	// ExitCode is set for Exited. As in a shell, it is 128 plus the number of a signal.
	ExitCode int
	// Err is what the user should be told. It may be nil for Exited.
	Err error
}

// outcomeOf takes the error that ended the actor, and the signal that asked this process to stop, or 0.
func outcomeOf(end error, ready, probed bool, stoppedBy syscall.Signal) Outcome {
	failure, _ := errors.AsType[*actor.Failure](end)
	switch {
	case failure == nil && stoppedBy != 0:
		return Outcome{ExitCode: 128 + int(stoppedBy)}
	case failure == nil:
		return Outcome{Ending: Failed, Err: end}
	case failure.ExitCode != nil && (ready || stoppedBy != 0):
		outcome := Outcome{ExitCode: *failure.ExitCode}
		if failure.OutOfMemory || failure.Reason == actor.SandboxFailed {
			outcome.Err = errors.New(failure.Message)
		}
		return outcome
	case failure.Reason == actor.ImagePullFailed || failure.Reason == actor.SandboxFailed || !probed:
		return Outcome{Ending: Failed, Err: errors.New(failure.Message)}
	case failure.Reason == actor.StartupFetchFailed:
		return Outcome{Ending: FetchFailed, Err: errors.New("StartupFetchFailed (" + failure.Fetch.Reason + "): " + failure.Message)}
	}
	return Outcome{Ending: NotReady, Err: failure}
}
