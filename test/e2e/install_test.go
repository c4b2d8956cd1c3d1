package e2e_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// runIn runs a command that has to succeed, and returns all its output.
func runIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	command := exec.Command(args[0], args[1:]...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s\n%s", command, output)
	return string(output)
}

func runMake(t *testing.T, args ...string) {
	t.Helper()
	runIn(t, rig.Repository(), append([]string{"make"}, args...)...)
}

// filesBelow returns the relative paths of all but directories.
func filesBelow(t *testing.T, root string) (paths []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// asInstalled returns a rig that runs a program outside the checkout, with nothing on PATH.
func asInstalled(t *testing.T, program string) *rig.Rig {
	path := t.TempDir()
	t.Chdir(t.TempDir())
	r := rig.New(t)
	r.Program, r.Env = program, []string{"PATH=" + path}
	return r
}

func assertRunsTheMainJob(t *testing.T, r *rig.Rig) {
	assert.Regexp(t, `ok +sandbox`, r.Must("doctor"))
	origin := r.HTTPS("skills.test", rig.Text("juggling"))
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", fetching(origin.URL), usesSkills))
	for _, name := range []string{"a1", "a2"} {
		r.Must("create", name, "--from", "sandboxtemplate/coder")
		assert.Equal(t, rig.State{Boot: d.State("a1", "/").Boot, Skill: "juggling", Name: name, Ready: true}, d.State(name, "/"))
	}
	assert.Len(t, origin.Requests(), 1, "clones must not fetch again")
	r.Must("delete", "--wait", "actor/a1", "actor/a2")
}

func TestInstallAndDist(t *testing.T) {
	staging, dist, unpacked := t.TempDir(), t.TempDir(), t.TempDir()
	const prefix = "/opt/my tools"
	installed := staging + prefix
	theirs := filepath.Join(installed, "bin", "runsc")
	require.NoError(t, os.MkdirAll(filepath.Dir(theirs), 0o755))
	writeExecutable(t, theirs, "#!/bin/false\n")

	// The archive's build is the one that is installed, so that nothing is linked twice.
	runMake(t, "dist", "install", "ARCHES="+runtime.GOARCH, "MACOS_ARCHES=", "DIST="+dist, "GZIP_LEVEL=1", "DESTDIR="+staging, "PREFIX="+prefix)
	archive, _, _ := strings.Cut(runIn(t, dist, "sha256sum", "--check", "SHA256SUMS"), ": OK")
	assert.Regexp(t, `^sluice-.+-linux-`+runtime.GOARCH+`\.tar\.gz$`, archive)
	runIn(t, dist, "tar", "-xzf", archive, "-C", unpacked, "--strip-components=1")
	assert.ElementsMatch(t, append(filesBelow(t, unpacked), "bin/runsc"), filesBelow(t, installed))

	for name, root := range map[string]string{"installed": installed, "unpacked": unpacked} {
		t.Run(name, func(t *testing.T) {
			r := asInstalled(t, filepath.Join(root, "bin", "sluice"))
			assertRunsTheMainJob(t, r)
			assert.Contains(t, runIn(t, "", filepath.Join(root, "libexec", "sluice", "sluice-cluster"), "operator", "--help"), "Flags:")
			assert.Contains(t, runIn(t, "", filepath.Join(root, "bin", "containerd-shim-sluice-v1"), "-v"), "Version")
			docs := filepath.Join(root, "share", "doc", "sluice")
			assert.Contains(t, r.Must("apply", "--dry-run", "-f", filepath.Join(docs, "deploy", "examples", "mcp", "agent.yaml")), "agent/researcher")
			assert.Regexp(t, `= gvisor\.dev/gvisor@.*\s+Apache License`, readFile(t, filepath.Join(docs, "LICENSES.txt")))
		})
	}
	t.Run("installed again under a running actor", func(t *testing.T) {
		r := asInstalled(t, filepath.Join(installed, "bin", "sluice"))
		d := r.Serve()
		r.Apply(rig.Template("counter", ""))
		r.Must("create", "a1", "--from", "sandboxtemplate/counter")
		d.State("a1", "/count")
		runIn(t, rig.Repository(), "env", "DESTDIR="+staging, "PREFIX="+prefix, "hack/install.sh", "add", "bin")
		d.Stop(syscall.SIGTERM)
		assert.Equal(t, 2, r.Serve().State("a1", "/count").Count)
	})
	t.Run("completion", func(t *testing.T) { assertShellsComplete(t, installed) })
	assert.Contains(t, readFile(t, filepath.Join(installed, "lib/systemd/system/sluice.service")), `ExecStart=/opt/my\x20tools/bin/sluice serve`)

	runMake(t, "uninstall", "DESTDIR="+staging, "PREFIX="+prefix)
	assert.Equal(t, []string{"bin/runsc"}, filesBelow(t, installed))
	assert.Equal(t, "#!/bin/false\n", readFile(t, theirs))
}

func TestAfterGoInstallDoctorSaysHowToGetRunsc(t *testing.T) {
	repository, bin := rig.Repository(), t.TempDir()
	assert.NotRegexp(t, `(?m)^(replace|exclude)\b`, readFile(t, filepath.Join(repository, "go.mod")), "go install MODULE@VERSION refuses these")
	runIn(t, repository, "env", "CGO_ENABLED=0", "GOBIN="+bin, "go", "install", "-ldflags=-w", "./cmd/sluice")
	r := asInstalled(t, filepath.Join(bin, "sluice"))

	doctor := r.Try("doctor")
	assert.Equal(t, 1, doctor.Code)
	advice := regexp.MustCompile("FAIL +runsc .*?`sluice (.*?)`").FindStringSubmatch(doctor.Stdout)
	require.NotNil(t, advice, doctor.Stdout)
	command := strings.Fields(advice[1])
	assert.Contains(t, r.Try(command...).Stderr, "needs go on PATH")

	theirs := filepath.Join(bin, "runsc")
	writeExecutable(t, theirs, "#!/bin/sh\necho runsc version release-20250101.0\n")
	refusal, err := exec.Command(r.Program, command...).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(refusal), "is not Sluice's")
	require.NoError(t, os.Remove(theirs))

	runIn(t, "", append([]string{r.Program}, command...)...)
	assertRunsTheMainJob(t, r)
}
