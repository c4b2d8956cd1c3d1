package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// withActor starts a daemon that has the template coder and its actor a1.
func withActor(r *rig.Rig, serveFlags ...string) *rig.Daemon {
	d := r.Serve(serveFlags...)
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	return d
}

// shellTemplate is the template coder, with a script that runs before the workload in the same process.
func shellTemplate(script string, spec ...string) string {
	return strings.Replace(rig.Template("coder", `-c, '`+script+`; exec /workload'`, spec...), "[/workload]", "[sh]", 1)
}

func inShell(r *rig.Rig, actor, script string) string {
	return r.Must("exec", actor, "--", "sh", "-c", script)
}

// dripping is an origin whose answers never end. It tells of each client that has gone.
func dripping(gone chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		for req.Context().Err() == nil {
			rig.Text(".")(w, req)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(20 * time.Millisecond)
		}
		gone <- struct{}{}
	}
}

func TestSuspendAndForkKeepMemoryAndFiles(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(shellTemplate(`exec 3>/held 4</run/sluice/identity/name 5</run/sluice/ca-bundle.pem 6</run/sluice/params 7<>/tmp/gone; rm /tmp/gone; echo golden >&3`))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder", "--param", "task=one", "--param", "team=a b=c")
	boot := d.State("a1", "/count").Boot
	inShell(r, "a1", `for f in /note /tmp/note /dev/shm/note; do echo -n kept >$f; done; rm /bin/vi; echo later >>/held`)
	assertClone := func(name string, count int, params string) {
		t.Helper()
		assert.Equal(t, rig.State{Boot: boot, Name: name, Count: count, Ready: true}, d.State(name, "/count"))
		assert.Equal(t, "keptkeptkeptgolden\nlater\n"+params+name, inShell(r, name,
			`cd /proc/$(pidof workload)/fd && test ! -e /bin/vi && cat /note /tmp/note /dev/shm/note 3 /run/sluice/params/* 4`))
	}

	r.Must("fork", "a1", "live", "--param", "task=two", "--param", "extra=+")
	assertClone("live", 2, "+twoa b=c")
	assertClone("a1", 2, "onea b=c")

	r.Must("suspend", "a1")
	r.Must("fork", "a1", "cold")
	assert.Equal(t, "Suspended", r.Status("actor/a1").Phase)
	assert.Len(t, r.Processes("runsc-sandbox"), 2)
	r.Must("resume", "a1")
	assertClone("a1", 3, "onea b=c")

	r.Must("delete", "--wait", "actor/a1")
	r.Must("suspend", "cold")
	assertClone("cold", 3, "onea b=c")
}

func TestAParameterThatIsHeldOpenCanBeDropped(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(shellTemplate(`(until [ -e /run/sluice/params/task ]; do sleep 0.05; done; exec 3</run/sluice/params/task; touch /holding; exec sleep 9999) & true`))
	actor := "kind: Actor\nmetadata: {name: a1}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}"
	r.Apply(actor + ", params: {task: one, other: two}}")
	r.Await("actor/a1", "Ready")
	inShell(r, "a1", "until [ -e /holding ]; do sleep 0.05; done; cat /run/sluice/params/other")
	d.State("a1", "/count")
	r.Must("suspend", "a1")

	r.Apply(actor + "}")
	for count := 2; count <= 3; count++ {
		assert.Equal(t, count, d.State("a1", "/count").Count)
		assert.Empty(t, inShell(r, "a1", "cat /run/sluice/params/*"))
		r.Must("suspend", "a1")
	}
}

func TestAForkLeavesItsParentsConnectionsOpen(t *testing.T) {
	r := parallel(t)
	gone := make(chan struct{}, 1)
	origin := r.HTTPS("stream.test", dripping(gone))
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", "", usesSkills))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.Get("a1", "/hold?url="+origin.URL)
	socket := openSocket(t, d, "a1")
	assertEchoes(t, socket, "before")
	session, input := startSession(t, r, "a1")

	r.Must("fork", "a1", "a2")
	r.Eventually("the fork has learnt that the stream is not its own", func() bool { return d.State("a2", "/").Held == 0 })
	assertEchoes(t, socket, "after")
	assert.Equal(t, 1, d.State("a1", "/").Held)
	assert.Empty(t, gone)
	require.NoError(t, input.Close())
	assert.Zero(t, session.Wait().Code, session.Output())
	assert.NotContains(t, r.Try("suspend", "a2").Stderr, "exec")

	r.Must("suspend", "a1")
	receive(t, gone, "the end of the suspended actor's connection")
}

func TestAnActorCreatedSuspendedClaimsASandboxOnFirstUse(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder", "--suspended", "--param", "task=one")
	r.Eventually("the golden build's sandbox is gone, and a1 has none", func() bool { return len(r.Processes("runsc-sandbox")) == 0 })
	assert.Zero(t, r.Status("actor/a1").Activations)
	assert.Empty(t, r.Must("logs", "a1"))
	r.Must("fork", "a1", "a2")
	assert.Equal(t, "Suspended", r.Status("actor/a1").Phase)
	for _, name := range []string{"a1", "a2"} {
		assert.Equal(t, "one", r.Must("exec", name, "--", "cat", "/run/sluice/params/task"))
	}
}

func TestUseHoldsOffAnIdleSuspend(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("stream.test", dripping(make(chan struct{}, 1)))
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", "", usesSkills, "idleTimeout: 3s"))
	busy := []string{"request", "exec", "egress"}
	for _, name := range append(busy, "unused") {
		r.Must("create", name, "--from", "sandboxtemplate/coder", "--suspended")
	}
	socket := openSocket(t, d, "request")
	_, input := startSession(t, r, "exec")
	d.Get("egress", "/hold?url="+origin.URL)
	activations := map[string]int{}
	for _, name := range busy {
		activations[name] = r.Status("actor/" + name).Activations
	}

	// The actor that was used last is the clock: it goes idle twice meanwhile.
	for count := 1; count <= 2; count++ {
		assert.Equal(t, count, d.State("unused", "/count").Count)
		r.Await("actor/unused", "Suspended")
	}
	assert.Equal(t, "Idle", r.Status("actor/unused").Condition("Suspended").Reason)
	for _, name := range busy {
		status := r.Status("actor/" + name)
		assert.Equal(t, "Running", status.Phase, name)
		assert.Equal(t, activations[name], status.Activations, name)
	}

	require.NoError(t, socket.Close())
	require.NoError(t, input.Close())
	r.Apply(rig.Policy("skills", "https://other.test"))
	for _, name := range busy {
		r.Await("actor/"+name, "Suspended")
	}
	r.AssertNoLeaks()
}

func TestAFailedSuspendLeavesTheActorRunning(t *testing.T) {
	r := parallel(t)
	fault := filepath.Join(t.TempDir(), "fault")
	d := withActor(r, faultyRunsc(t, `if [[ -e `+fault+` && "$*" = *" checkpoint "* ]]; then $runsc "$@"; exit 1; fi`)...)
	d.State("a1", "/count")
	socket := openSocket(t, d, "a1")
	require.NoError(t, os.WriteFile(fault, nil, 0o600))

	failed := r.Try("suspend", "a1")
	assert.Equal(t, 1, failed.Code)
	assert.Contains(t, failed.Stderr, "still running")
	assert.NotZero(t, r.Try("fork", "a1", "a2").Code)
	assert.Equal(t, "actor/a1\n", r.Must("get", "actors", "-o", "name"))
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	assertEchoes(t, socket, "still here")
	assert.Len(t, snapshotDirs(t, r), 1)

	require.NoError(t, socket.Close())
	require.NoError(t, os.Remove(fault))
	r.Must("suspend", "a1")
	assert.Equal(t, 3, d.State("a1", "/count").Count)
}

func TestADeadSandboxFailsAndResumesFromItsLastSnapshot(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	d.State("a1", "/count")
	r.Must("suspend", "a1")
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	session, _ := startSession(t, r, "a1")

	sandboxes := r.Processes("runsc-sandbox")
	require.Len(t, sandboxes, 1)
	require.NoError(t, syscall.Kill(sandboxes[0], syscall.SIGKILL))
	status := r.AwaitReason("actor/a1", "SandboxFailed")
	assert.Equal(t, "Failed", status.Phase)
	assert.Contains(t, status.Condition("Ready").Message, "killed by signal 9")
	assert.Equal(t, 125, session.Wait().Code, session.Output())
	r.AssertNoLeaks()
	code, body := d.Get("a1", "/")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Contains(t, body, "sluice resume a1")

	r.Must("resume", "a1")
	assert.Equal(t, 2, d.State("a1", "/count").Count)
}
