package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// installRunsc overwrites dir with the real build under another version stamp, which gVisor compares on a restore.
func installRunsc(t *testing.T, dir, stamp string) {
	require.NoError(t, exec.Command("cp", "-r", rig.Runsc(), filepath.Join(filepath.Dir(rig.Runsc()), "gvisor-bin"), dir).Run())
	for _, program := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		path := filepath.Join(dir, program)
		writeExecutable(t, path, strings.ReplaceAll(readFile(t, path), "sluice-v0.0.0-", stamp+"-v0.0.0-"))
	}
}

func TestAnUpgradeOfRunscLosesNoActor(t *testing.T) {
	r := parallel(t)
	dir := t.TempDir()
	flags := []string{"--runsc", filepath.Join(dir, "runsc")}
	builds := func() int {
		entries, err := os.ReadDir(filepath.Join(r.StateDir, "gvisor-builds"))
		require.NoError(t, err)
		return len(entries)
	}
	installRunsc(t, dir, "former")
	d := r.Serve(flags...)
	r.Apply(rig.Template("coder", "", "spares: 1"))
	for _, name := range []string{"running", "asleep"} {
		// A build that Sluice does not know gets no empty sandboxes.
		r.Eventually("there is a spare", func() bool { return d.Stock().Spares == 1 })
		r.Must("create", name, "--from", "sandboxtemplate/coder")
		d.State(name, "/count")
	}
	r.Must("suspend", "asleep")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)

	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.Mkdir(dir, 0o755))
	installRunsc(t, dir, "latter")
	d = r.Serve(flags...)
	assert.Equal(t, 2, builds())
	r.Must("suspend", "running")
	for _, name := range []string{"running", "asleep"} {
		assert.Equal(t, 2, d.State(name, "/count").Count)
	}
	r.Must("create", "new", "--from", "sandboxtemplate/coder")
	assert.NotEqual(t, d.State("asleep", "/").Boot, d.State("new", "/").Boot, "a new actor gets a golden snapshot of the new build")

	r.Must("delete", "--wait", "actor", "running", "asleep")
	require.Zero(t, d.Stop(syscall.SIGINT).Code)
	r.Serve(flags...)
	assert.Equal(t, 1, builds())
}
