package e2e_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const usesSkills = "egressPolicyRefs: [{name: skills}]"

func fetching(url string, flags ...string) string {
	return strings.Join(append([]string{"-fetch", `"` + url + `"`}, flags...), ", ")
}

func TestDeniedThenGrantedThenCloned(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("skills.test", rig.Text("juggling"))
	d := r.Serve()
	r.Apply(rig.Policy("skills", "https://other.test"), rig.Template("coder", fetching(origin.URL+"/skill"), usesSkills))

	var status rig.Status
	r.Eventually("the build has ended, since the fetch may be named before that", func() bool {
		status = r.AwaitReason("sandboxtemplate/coder", "StartupFetchFailed")
		return strings.Contains(status.Condition("StartupFetchFailed").Message, "exited with code 3")
	})
	failure := status.Condition("StartupFetchFailed")
	assert.Equal(t, "Denied", failure.Reason)
	for _, part := range []string{"`- origin: https://skills.test`", "cannot load my skill"} {
		assert.Contains(t, failure.Message, part)
	}
	assert.Contains(t, r.Must("describe", "sandboxtemplate/coder"), failure.Message)
	assert.Contains(t, r.Must("logs", "sandboxtemplate/coder"), "cannot load my skill")
	assert.Equal(t, "skills.test", r.Egress("sandboxtemplate/coder", "--denied")[0].Host)
	assert.Empty(t, r.Resolver.Asked(), "a denied name must not reach the resolver")
	refused := r.Try("create", "early", "--from", "sandboxtemplate/coder")
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Stderr, "skills.test")

	r.Apply(rig.Policy("skills", origin.URL))
	r.Await("sandboxtemplate/coder", "Ready")
	ready := r.Status("sandboxtemplate/coder")
	assert.EqualValues(t, "False", ready.Condition("StartupFetchFailed").Status)
	assert.Equal(t, status.LatestRevision, ready.ReadyRevision, "a grant makes no new revision")

	var seeds []string
	for _, name := range []string{"a1", "a2"} {
		r.Must("create", name, "--from", "sandboxtemplate/coder")
		state := d.State(name, "/count")
		assert.Equal(t, rig.State{Boot: d.State("a1", "/").Boot, Skill: "juggling", Name: name, Count: 1, Ready: true}, state)
		seeds = append(seeds, r.Must("exec", name, "--", "cat", "/run/sluice/identity/seed", "/run/sluice/identity/uid"))
	}
	assert.NotEqual(t, seeds[0][:64], seeds[1][:64])
	assert.NotEqual(t, seeds[0][64:], seeds[1][64:])
	assert.Len(t, origin.Requests(), 1, "clones must not fetch again")

	r.Must("delete", "--wait", "actor/a1", "actor/a2")
	r.AssertNoLeaks()
	assert.Empty(t, children(t, d.Process.Process.Pid), "the daemon has unreaped children")
}

func children(t *testing.T, pid int) (pids []string) {
	lists, err := filepath.Glob("/proc/" + itoa(pid) + "/task/*/children")
	require.NoError(t, err)
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

func TestRestoreOpensEgressBeforeReadinessAndIngressAfter(t *testing.T) {
	r := parallel(t)
	var fetches atomic.Int32
	asked, release := make(chan struct{}), make(chan struct{})
	origin := r.HTTPS("skills.test", func(w http.ResponseWriter, req *http.Request) {
		n := fetches.Add(1)
		if n == 2 {
			close(asked)
			select {
			case <-release:
			case <-req.Context().Done():
			}
		}
		rig.Text("fetch "+itoa(int(n)))(w, req)
	})
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", fetching(origin.URL, "-refetch"), usesSkills))
	r.Await("sandboxtemplate/coder", "Ready")

	create := r.Start("create", "a1", "--from", "sandboxtemplate/coder")
	receive(t, asked, "the restored workload's fetch")
	early := make(chan string, 1)
	go func() {
		_, body, _ := d.Send("a1", "/")
		early <- body
	}()
	assert.Equal(t, "Preparing", r.Status("actor/a1").Condition("Ready").Reason)
	assert.Empty(t, early, "a caller reached an actor that was not ready")

	close(release)
	require.Zero(t, create.Wait().Code, create.Output())
	assert.Contains(t, receive(t, early, "the early caller's answer"), `"skill":"fetch 2"`)

	r.Apply(rig.Policy("skills", "https://other.test"))
	failed := r.Try("create", "a2", "--from", "sandboxtemplate/coder")
	assert.NotZero(t, failed.Code)
	assert.Contains(t, failed.Stderr, "StartupFetchFailed")
	assert.Equal(t, "Denied", r.Status("actor/a2").Condition("StartupFetchFailed").Reason)
}

func TestTheConditionShowsWhileABootKeepsFailingAndThenClears(t *testing.T) {
	r := parallel(t)
	var healthy atomic.Bool
	origin := r.HTTP("skills.test", func(w http.ResponseWriter, _ *http.Request) {
		if !healthy.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", fetching(origin.URL+"/s?token=hush", "-retry"), usesSkills))
	failure := r.AwaitReason("sandboxtemplate/coder", "StartupFetchFailed").Condition("StartupFetchFailed")
	assert.Equal(t, "HTTPError", failure.Reason)
	assert.Contains(t, failure.Message, "GET "+origin.URL+"/s got 503")
	assert.Len(t, r.Processes("runsc-sandbox"), 1, "it is still booting")

	healthy.Store(true)
	r.Await("sandboxtemplate/coder", "Ready")
	assert.EqualValues(t, "False", r.Status("sandboxtemplate/coder").Condition("StartupFetchFailed").Status)
}

func TestAHealthyBootIsPreparingAndHasNoSnapshot(t *testing.T) {
	r := parallel(t)
	asked := make(chan struct{})
	origin := r.HTTPS("skills.test", func(_ http.ResponseWriter, req *http.Request) {
		close(asked)
		<-req.Context().Done()
	})
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", fetching(origin.URL), usesSkills))
	receive(t, asked, "the fetch")

	status := r.Status("sandboxtemplate/coder")
	assert.Equal(t, "Preparing", status.Condition("Ready").Reason)
	assert.NotEqual(t, "True", string(status.Condition("StartupFetchFailed").Status))
	assert.Empty(t, snapshotDirs(t, r))
	timedOut := r.Try("wait", "sandboxtemplate/coder", "--for", "Ready", "--timeout", "0")
	assert.Equal(t, 1, timedOut.Code)
	assert.Contains(t, timedOut.Stderr, "Preparing")
	assert.Zero(t, d.Stop(interrupt).Code, "Ctrl-C in the middle of a build")
}

func snapshotDirs(t *testing.T, r *rig.Rig) []string {
	dirs, err := filepath.Glob(filepath.Join(r.StateDir, "snapshots", "[^.]*"))
	require.NoError(t, err)
	return dirs
}

func TestContainersShareASandboxThroughARestore(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(`kind: SandboxTemplate
metadata: {name: pair}
spec:
  spares: 0
  containers:
    - {name: app, image: "` + rig.Image() + `", command: [/workload], readyz: {tcpSocket: {port: 8080}}}
    - name: side
      image: ` + rig.Image() + `
      command: [sh, -c, "echo side > /tmp/mine; echo side says hello; exec /workload -port 9090"]
      readyz: {exec: {command: [nc, 127.0.0.1, "9090", -e, "true"]}}
      afterRestore: {exec: {command: [cp, /run/sluice/identity/name, /tmp/name]}}`)
	r.Must("create", "a1", "--from", "sandboxtemplate/pair")

	body, ok := d.Fetch("a1", "http://localhost:9090/count")
	require.True(t, ok, body)
	assert.Equal(t, "side\na1", r.Must("exec", "a1", "-c", "side", "--", "cat", "/tmp/mine", "/tmp/name"))
	assert.Empty(t, r.Must("exec", "a1", "--", "ls", "/tmp"), "each container has its own files")
	assert.Contains(t, r.Must("logs", "sandboxtemplate/pair", "-c", "side"), "side says hello")
	assert.NotContains(t, r.Must("logs", "sandboxtemplate/pair", "-c", "app"), "side says hello")

	_, _, _ = d.Send("a1", "/fetch?url=http://localhost:9090/exit?code=9")
	assert.Contains(t, r.AwaitReason("actor/a1", "ContainerExited").Condition("Ready").Message, `"side" exited with code 9`)
	r.AssertNoLeaks()
}

func TestAGoldenSnapshotIsDescribed(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(rig.Template("coder", ""))
	r.Await("sandboxtemplate/coder", "Ready")
	dirs := snapshotDirs(t, r)
	require.Len(t, dirs, 1)
	var manifest snapshot.Manifest
	require.NoError(t, json.Unmarshal([]byte(readFile(t, dirs[0]+"/manifest.json")), &manifest))
	assert.Equal(t, snapshot.FormatVersion, manifest.FormatVersion)
	assert.Contains(t, r.Must("doctor"), manifest.Runsc+" at ")
	assert.NotEmpty(t, manifest.CPUFeatures)
}

// faultyRunsc returns the flags for a runsc that first runs a line of shell, which sees the arguments.
func faultyRunsc(t *testing.T, line string) []string { return wrappedRunsc(t, rig.Runsc(), line) }

func wrappedRunsc(t *testing.T, runsc, line string) []string {
	dir := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(filepath.Dir(runsc), "gvisor-bin"), filepath.Join(dir, "gvisor-bin")))
	script := "#!/bin/bash\nrunsc=" + runsc + "\n" + line + "\nexec $runsc \"$@\"\n"
	writeExecutable(t, filepath.Join(dir, "runsc"), script)
	return []string{"--runsc", filepath.Join(dir, "runsc")}
}

func TestASnapshotThatCannotBeRestoredIsNotPublished(t *testing.T) {
	r := parallel(t)
	r.Serve(faultyRunsc(t, `if [[ "$*" =~ checkpoint.*--image-path=([^ ]+) ]]; then
		$runsc "$@" && truncate -s 8192 "${BASH_REMATCH[1]}/pages.img"; exit
	fi`)...)
	r.Apply(rig.Template("coder", ""))
	r.Eventually("the test restore has failed", func() bool {
		return strings.Contains(r.Status("sandboxtemplate/coder").Condition("Ready").Message, "failed its test restore")
	})
	assert.Empty(t, snapshotDirs(t, r))
}
