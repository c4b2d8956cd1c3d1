package runsc

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sleeper(t *testing.T) *hostProcess {
	command := exec.Command("sleep", "60")
	require.NoError(t, command.Start())
	p := watchProcess(command.Process.Pid)
	t.Cleanup(func() {
		p.kill()
		<-p.gone
	})
	return p
}

// A gofer that ran on would serve the stand-in root, and the actor's writes would be lost.
func TestAGoferWhoseRootCannotBeMovedNeverServes(t *testing.T) {
	gofer := sleeper(t)
	s := &Sandbox{binary: &Binary{}, sentry: sleeper(t), gofers: []*hostProcess{gofer}, empty: &empty{}}
	requireStopped := func() {
		status, err := os.ReadFile("/proc/" + strconv.Itoa(gofer.pid) + "/status")
		require.NoError(t, err)
		require.Contains(t, string(status), "T (stopped)")
	}
	s.ReplaceRoot("/no/such/root")
	err := s.whileRootMoves(func() error {
		requireStopped()
		<-s.sentry.gone
		return errors.New("the sentry has gone")
	})
	require.ErrorIs(t, err, errRootNotMoved, "the cause is reported, and not its effect")
	assert.True(t, s.sentry.status.Signaled(), "the sentry is not left to wait")
	requireStopped()
}

func TestAGoferThatHasEndedIsNotBlamedOnTheCheckpoint(t *testing.T) {
	s := &Sandbox{binary: &Binary{}, gofers: []*hostProcess{nil}, empty: &empty{nextRoot: "/"}}
	_, err := s.Start([]Container{{Spec: specs.Spec{Linux: &specs.Linux{}}}}, t.TempDir())
	require.ErrorIs(t, err, errRootNotMoved)
	assert.NotErrorAs(t, err, new(*StartError))
}
