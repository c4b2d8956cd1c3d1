package e2e_test

import (
	"net"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// The test plays systemd's part, with the settings of the unit that is shipped.
func TestTheUnitKeepsActorsRunningOverARestartAndSuspendsThemAtAStop(t *testing.T) {
	r := parallel(t)
	unit := map[string]string{}
	text := readFile(t, filepath.Join(rig.Repository(), "deploy", "systemd", "sluice.service"))
	for _, setting := range regexp.MustCompile(`(?m)^(\w+)=(.*)$`).FindAllStringSubmatch(text, -1) {
		unit[setting[1]] = setting[2]
	}
	require.Equal(t, "notify", unit["Type"])
	require.Equal(t, "/usr/local/bin/sluice serve $SLUICE_FLAGS", unit["ExecStart"])
	assert.Equal(t, "process", unit["KillMode"])

	socket := "@" + filepath.Join(r.StateDir, "notify")
	notifications, err := net.ListenPacket("unixgram", socket)
	require.NoError(t, err)
	defer notifications.Close()
	start := func() *rig.Daemon {
		command := r.ServeCommand()
		command.Env = append(command.Env, "NOTIFY_SOCKET="+socket)
		d := r.LaunchDaemon(command)
		message := make([]byte, 64)
		require.NoError(t, notifications.SetDeadline(time.Now().Add(rig.Patience)))
		n, _, err := notifications.ReadFrom(message)
		require.NoError(t, err)
		require.Equal(t, "READY=1", string(message[:n]))
		return d
	}

	d := start()
	r.Apply(rig.Template("counter", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/counter")
	assert.Equal(t, 1, d.State("a1", "/count").Count)

	assert.Zero(t, d.Stop(unix.SignalNum(unit["RestartKillSignal"])).Code)
	d = start()
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	assert.Empty(t, r.Status("actor/a1").Snapshot, "a restart must not suspend")

	assert.Zero(t, d.Stop(unix.SignalNum(unit["KillSignal"])).Code)
	r.AssertNoLeaks()
	assert.Equal(t, 3, start().State("a1", "/count").Count)
}
