package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// withIPTables has a line of shell run before each call that adds a rule.
func withIPTables(t *testing.T, r *rig.Rig, line string) {
	installed, err := exec.LookPath("iptables")
	require.NoError(t, err)
	dir := t.TempDir()
	writeExecutable(t, filepath.Join(dir, "iptables"), "#!/bin/sh\n[ \"$1\" = --version ] || "+line+"\nexec "+installed+" \"$@\"\n")
	r.Env = append(r.Env, "PATH="+dir+":"+os.Getenv("PATH"))
}

func TestAWorkloadWaitsForItsRedirects(t *testing.T) {
	r := parallel(t)
	origin := r.HTTP("skills.test", rig.Text("skill"))
	withIPTables(t, r, "sleep 1")
	assert.Equal(t, "skill", r.Must(shell("wget -qO- "+origin.URL, "--allow", origin.URL)...))
}

func TestAWorkloadNeverRunsWithoutItsRedirects(t *testing.T) {
	r := parallel(t)
	withIPTables(t, r, "{ sleep 1; exit 3; }")
	volume := t.TempDir()
	result := r.Try(shell("touch /out/ran", "-v", volume+":/out")...)
	assert.Equal(t, 125, result.Code)
	assert.Contains(t, result.Stderr, "add a redirect")
	assert.NoFileExists(t, filepath.Join(volume, "ran"))
}

func TestASnapshotIsNotBlamedForMissingRedirects(t *testing.T) {
	r := parallel(t)
	broken := filepath.Join(t.TempDir(), "broken")
	withIPTables(t, r, "[ ! -e "+broken+" ] || exit 3")
	r.Serve()
	r.Apply(rig.Template("coder", ""))
	r.Await("sandboxtemplate/coder", "Ready")

	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	assert.NotZero(t, r.Try("create", "a1", "--from", "sandboxtemplate/coder").Code)
	assert.Contains(t, r.AwaitReason("actor/a1", "SandboxFailed").Condition("Ready").Message, "add a redirect")

	require.NoError(t, os.Remove(broken))
	r.Must("resume", "a1")
}
