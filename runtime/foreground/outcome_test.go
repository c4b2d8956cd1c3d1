package foreground

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
)

func TestOutcomes(t *testing.T) {
	exited := &actor.Failure{Reason: actor.ContainerExited, Message: "exited", ExitCode: new(3)}
	starved := &actor.Failure{Reason: actor.ContainerExited, Message: "no memory", ExitCode: new(137), OutOfMemory: true}
	denied := &actor.Failure{Reason: actor.StartupFetchFailed, Message: "a.test", ExitCode: new(1), Fetch: &actor.FetchFailure{Reason: "Denied"}}
	for name, c := range map[string]struct {
		end           error
		ready, probed bool
		stoppedBy     syscall.Signal
		want          Outcome
	}{
		"an exit once ready":      {end: exited, ready: true, probed: true, want: Outcome{ExitCode: 3}},
		"an exit on a signal":     {end: exited, probed: true, stoppedBy: syscall.SIGTERM, want: Outcome{ExitCode: 3}},
		"an exit before ready":    {end: exited, probed: true, want: Outcome{Ending: NotReady, Err: exited}},
		"a kill after a signal":   {end: actor.ErrTerminated, ready: true, stoppedBy: syscall.SIGINT, want: Outcome{ExitCode: 130}},
		"a kill for memory":       {end: starved, ready: true, want: Outcome{ExitCode: 137, Err: errors.New("no memory")}},
		"a denied fetch":          {end: denied, probed: true, want: Outcome{Ending: FetchFailed, Err: errors.New("StartupFetchFailed (Denied): a.test")}},
		"a failure with no probe": {end: denied, want: Outcome{Ending: Failed, Err: errors.New("a.test")}},
		"a failed pull":           {end: &actor.Failure{Reason: actor.ImagePullFailed, Message: "404"}, probed: true, want: Outcome{Ending: Failed, Err: errors.New("404")}},
		"an error of Sluice's":    {end: syscall.ENOSPC, want: Outcome{Ending: Failed, Err: syscall.ENOSPC}},
	} {
		assert.Equal(t, c.want, outcomeOf(c.end, c.ready, c.probed, c.stoppedBy), name)
	}
}
