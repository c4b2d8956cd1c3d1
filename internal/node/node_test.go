package node_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/node"
)

// machine is a node's files in a directory, with a count of containerd's restarts.
type machine struct {
	node.Node
	t        *testing.T
	restarts int
}

func newMachine(t *testing.T, config string) *machine {
	m := &machine{t: t, Node: node.Node{Root: t.TempDir(), Dir: "/opt/sluice", Config: "/etc/containerd/config.toml", Tell: func(string) {}}}
	m.Restart = func(context.Context) error {
		m.restarts++
		return nil
	}
	write(t, m.Root+"/etc/hostname", "node")
	if config != "" {
		write(t, m.Root+m.Config, config)
	}
	return m
}

func write(t *testing.T, name, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
}

func (m *machine) read(name string) string {
	text, err := os.ReadFile(m.Root + name)
	require.NoError(m.t, err)
	return string(text)
}

// install installs a release whose every program is the text of its version.
func (m *machine) install(version string, runtime node.Runtime) error {
	source := m.t.TempDir()
	for _, name := range []string{"containerd-shim-sluice-v1", "runsc", "gvisor-bin/gvisor_sentry"} {
		write(m.t, filepath.Join(source, name), version)
	}
	return m.Install(m.t.Context(), source, runtime)
}

func TestConfiguringCanBeRepeatedAndUndoneByteForByte(t *testing.T) {
	for config, table := range map[string]string{
		"": `"io.containerd.grpc.v1.cri"`,
		"version = 2 # mine\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc.options]\n  SystemdCgroup = true": `"io.containerd.grpc.v1.cri"`,
		"# mine\nversion = 3\n\n[grpc]\naddress = '/run/c.sock'\n":                                                           `"io.containerd.cri.v1.runtime"`,
	} {
		m := newMachine(t, config)
		require.NoError(t, m.install("1", node.Leave))
		assert.Zero(t, m.restarts)
		require.NoError(t, m.install("1", node.Add))
		configured := m.read(m.Config)
		assert.True(t, strings.HasPrefix(configured, config))
		assert.Contains(t, configured, "[plugins."+table+".containerd.runtimes.sluice]")

		require.NoError(t, m.install("2", node.Add))
		require.NoError(t, m.install("2", node.Leave))
		assert.Equal(t, configured, m.read(m.Config))
		assert.Equal(t, 1, m.restarts)

		for range 2 {
			require.NoError(t, m.Uninstall(t.Context()))
		}
		assert.Equal(t, 2, m.restarts)
		assert.NoDirExists(t, m.Root+m.Dir)
		if config == "" {
			assert.NoFileExists(t, m.Root+m.Config)
		} else {
			assert.Equal(t, config, m.read(m.Config))
		}
	}
}

func TestSettingsThatTheUserAddsLaterAreKept(t *testing.T) {
	const later = "[debug]\nlevel = 'warn'\n"
	m := newMachine(t, "version = 3")
	require.NoError(t, m.install("1", node.Add))
	write(t, m.Root+m.Config, m.read(m.Config)+later)
	require.NoError(t, m.install("1", node.Add))
	assert.Equal(t, 1, m.restarts)
	require.NoError(t, m.install("1", node.Remove))
	assert.Equal(t, "version = 3\n"+later, m.read(m.Config))
	info, err := os.Stat(m.Root + m.Config)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())
}

func TestAConfigurationThatCannotTakeTheRuntimeIsLeftAlone(t *testing.T) {
	const runtimes = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\n"
	for config, cause := range map[string]string{
		"version = [":  "not valid TOML",
		"root = '/x'":  "containerd config migrate",
		"version = 99": "containerd config migrate",
		"version = 2\ndisabled_plugins = ['cri']":                           "disables the CRI plugin",
		runtimes + "runtimes.sluice.runtime_type = 'other'":                 "rename that one",
		runtimes + "runtimes = {runc = {}}":                                 "by hand",
		runtimes + "runtimes.sluice.runtime_type='io.containerd.sluice.v1'": "",
	} {
		m := newMachine(t, config)
		if err := m.install("1", node.Add); cause == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, cause)
		}
		assert.Equal(t, config, m.read(m.Config))
		assert.Zero(t, m.restarts)
	}
}

func TestAFailedRestartIsMadeUpByTheNextRun(t *testing.T) {
	m := newMachine(t, "version = 3\n")
	works := m.Restart
	m.Restart = func(context.Context) error { return errors.New("no systemd") }
	require.ErrorContains(t, m.install("1", node.Add), "no systemd")
	m.Restart = works
	require.NoError(t, m.install("1", node.Add))
	assert.Equal(t, 1, m.restarts)
}

func TestAReleaseStaysForAsLongAsAShimHoldsIt(t *testing.T) {
	m := newMachine(t, "version = 3\n")
	require.NoError(t, m.install("1", node.Add))
	first, err := filepath.EvalSymlinks(m.Root + "/opt/sluice/current")
	require.NoError(t, err)
	shim, err := os.Open(first)
	require.NoError(t, err)
	require.NoError(t, unix.Flock(int(shim.Fd()), unix.LOCK_SH))

	require.NoError(t, m.install("2", node.Add))
	assert.Equal(t, "2", m.read("/opt/sluice/current/gvisor-bin/gvisor_sentry"))
	assert.FileExists(t, first+"/runsc")
	require.ErrorContains(t, m.Uninstall(t.Context()), "drain the node")
	assert.Contains(t, m.read(m.Config), "runtimes.sluice")

	require.NoError(t, shim.Close())
	require.NoError(t, m.install("2", node.Add))
	assert.NoDirExists(t, first)
}

func TestLinksAreFollowedAsOnTheNode(t *testing.T) {
	m := newMachine(t, "")
	elsewhere := t.TempDir()
	write(t, m.Root+elsewhere+"/config.toml", "version = 3\n")
	require.NoError(t, os.Symlink(elsewhere, m.Root+"/etc/containerd"))
	require.NoError(t, m.install("1", node.Add))
	assert.Contains(t, m.read(elsewhere+"/config.toml"), "runtimes.sluice")
	assert.NoFileExists(t, elsewhere+"/config.toml")
}

func TestSystemdIsAskedThroughTheNodesOwnSystemctl(t *testing.T) {
	m := newMachine(t, "")
	shell, err := os.ReadFile("/bin/busybox")
	require.NoError(t, err, "run `hack/setup.sh test`")
	write(t, m.Root+"/bin/sh", string(shell))
	require.NoError(t, os.Chmod(m.Root+"/bin/sh", 0o755))
	require.ErrorContains(t, m.RestartUnit(t.Context(), "containerd"), "choose another --restart")

	write(t, m.Root+"/bin/systemctl", "#!/bin/sh\nprintf '%s|' \"$@\" >/asked\n")
	require.NoError(t, os.Chmod(m.Root+"/bin/systemctl", 0o755))
	require.NoError(t, m.RestartUnit(t.Context(), "my $unit"))
	assert.Equal(t, "restart|--|my $unit|", m.read("/asked"))
}
