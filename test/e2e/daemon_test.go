package e2e_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestSuspendOnExitHandsTheActorsToTheNextDaemon(t *testing.T) {
	r := parallel(t)
	d := withActor(r, "--suspend-on-exit")
	r.Must("create", "asleep", "--from", "sandboxtemplate/coder", "--suspended")
	d.State("a1", "/count")
	session, input := startSession(t, r, "a1")
	follower := r.Start("get", "actors", "-w")
	follower.AwaitOutput("asleep")

	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	assert.Contains(t, follower.Wait().Stderr, "stopped")
	r.AssertNoLeaks()
	assert.Contains(t, r.Try("get", "actors").Stderr, "sluice serve")

	d = r.Serve()
	r.Await("actor/a1", "Ready")
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	assert.Equal(t, "Suspended", r.Status("actor/asleep").Phase)
	require.NoError(t, input.Close())
	assert.Zero(t, session.Wait().Code)
}

func TestTheNextDaemonAdoptsARunningActor(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			r := parallel(t)
			origin := r.HTTPS("api.test", rig.Text("hello"))
			d := r.Serve()
			r.Apply(rig.Policy("api", origin.URL), rig.Template("coder", "", "spares: 1", "egressPolicyRefs: [{name: api}]"))
			awaitSpares(r, d, 1)
			r.Must("create", "a1", "--from", "sandboxtemplate/coder")
			d.State("a1", "/count")
			session, input := startSession(t, r, "a1")
			awaitSpares(r, d, 1)

			d.Stop(signal)
			d = r.Serve()
			require.NoError(t, input.Close())
			assert.Zero(t, session.Wait().Code)
			assert.Equal(t, 2, d.State("a1", "/count").Count)
			body, _ := d.Fetch("a1", origin.URL)
			assert.Equal(t, "hello", body)
			assert.Equal(t, 1, r.Status("actor/a1").Activations)
			awaitSpares(r, d, 1)
			assert.Len(t, r.Processes("runsc-sandbox"), 3, "the actor, a spare and an empty sandbox")

			r.Must("suspend", "a1")
			assert.Equal(t, 3, d.State("a1", "/count").Count)
		})
	}
}

func TestTheStateDirectoryIsOneDaemonsAndRootsAlone(t *testing.T) {
	r := parallel(t)
	require.NoError(t, os.Mkdir(r.StateDir, 0o755))
	d := withActor(r)
	r.Apply(rig.Secret("keys", "a: hush"))

	second := r.Try("serve", "--ingress", "127.0.0.1:0")
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "another")
	assert.True(t, d.State("a1", "/").Ready)
	inShell(r, "a1", "true")

	for _, name := range []string{"store.db", "sluice.sock", "worker.sock", "authority", "snapshots", "records", "sandboxes", "images"} {
		info, err := os.Stat(filepath.Join(r.StateDir, name))
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0), info.Mode().Perm()&0o077, name)
	}
}

func TestApplyStoresAllOrNothing(t *testing.T) {
	r := parallel(t)
	r.Serve()
	good := rig.Policy("good", "https://good.test")
	file := r.File("policies.yaml", rig.Manifest(good, rig.Policy("bad", "https://bad.test/api")))
	refused := r.Try("apply", "-f", file)
	assert.Equal(t, 1, refused.Code)
	for _, part := range []string{file + ":14", "spec.destinations[0].origin", "paths"} {
		assert.Contains(t, refused.Stderr, part)
	}
	file = r.File("policies.yaml", rig.Manifest(good))
	assert.Equal(t, "egresspolicy/good created (dry run)\n", r.Must("apply", "--dry-run", "-f", file))
	assert.Empty(t, r.Must("get", "egresspolicies", "-o", "name"))

	assert.Equal(t, "egresspolicy/good created\n", r.Must("apply", "-f", filepath.Dir(file)))
	piped := r.Command("apply", "-f", "-")
	piped.Stdin = strings.NewReader("\ufeff" + strings.ReplaceAll(r.Must("get", "egresspolicies", "-o", "yaml"), "\n", "\r\n"))
	assert.Equal(t, rig.Result{Stdout: "egresspolicy/good unchanged\n"}, r.Launch(piped).Wait())
}

func TestGetWaitAndDeleteTakeKubectlsForms(t *testing.T) {
	r := parallel(t)
	r.Serve()
	file := r.File("policies.yaml", rig.Manifest(rig.Policy("a", "https://a.test"), rig.Policy("b", "https://b.test")))
	r.Must("apply", "-f", file)
	r.Must("apply", "-n", "team", "-f", file)
	for _, form := range [][]string{{"egresspolicy/a"}, {"EgressPolicy", "a"}, {"EGRESSPOLICIES/a"}} {
		assert.Equal(t, "egresspolicy/a\n", r.Must(append([]string{"get", "-o", "name"}, form...)...))
	}
	assert.Regexp(t, `(?s)^NAMESPACE +NAME.*\ndefault +a .*\nteam +b `, r.Must("get", "egresspolicies", "-A"))
	assert.JSONEq(t, `{"apiVersion": "v1", "kind": "List", "items": []}`, r.Must("get", "agents", "-o", "json"))
	r.Await("egresspolicy/a", "condition=Enforced")

	waiter := r.Start("wait", "egresspolicy/a", "--for", "delete")
	assert.Equal(t, "egresspolicy/a deleted\negresspolicy/b deleted\n", r.Must("delete", "egresspolicy", "a", "b"))
	assert.Zero(t, waiter.Wait().Code)
	for _, verb := range []string{"get", "describe", "wait", "delete"} {
		missing := r.Try(verb, "egresspolicy/a")
		assert.Equal(t, 3, missing.Code, verb)
		assert.Contains(t, missing.Stderr, "not found", verb)
	}
	r.Must("delete", "-n", "team", "--wait", "-f", file)
	assert.Empty(t, r.Must("get", "egresspolicies", "-A", "-o", "name"))
}

func TestASuspendThatAKillInterruptedIsFinished(t *testing.T) {
	r := parallel(t)
	fault := filepath.Join(t.TempDir(), "fault")
	d := withActor(r, faultyRunsc(t, `if [[ -e `+fault+` && "$*" = *" checkpoint "* ]]; then $runsc "$@"; kill -9 $PPID; exit; fi`)...)
	d.State("a1", "/count")
	r.Must("suspend", "a1")
	d.State("a1", "/count")
	require.NoError(t, os.WriteFile(fault, nil, 0o600))
	assert.Contains(t, r.Try("suspend", "a1").Stderr, "stopped during the call")
	d.Wait()

	d = r.Serve()
	r.AwaitReason("actor/a1", "Suspended")
	assert.Equal(t, 3, d.State("a1", "/count").Count)
	r.Eventually("only the golden snapshot and the actor's last are left", func() bool { return len(snapshotDirs(t, r)) == 2 })
}
