package e2e_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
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

// shellOnly is a template whose container runs a script, with no probe. Each of more is a field of the container.
func shellOnly(name, image, script string, more ...string) string {
	return fmt.Sprintf("kind: SandboxTemplate\nmetadata: {name: %s}\nspec:\n  spares: 0\n  containers:\n  - {name: app, image: %q, command: [sh, -c, %q], %s}",
		name, image, script, strings.Join(more, ", "))
}

func TestTheInitReapsOrphansAndForwardsSignals(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(shellOnly("coder", rig.Image(), `(true &); trap "echo hup" HUP; trap "echo bye; exit 6" TERM; while :; do sleep 0.05; done`))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	inShell(r, "a1", "for i in 1 2 3; do (sleep 0.1 &); done; while ps -o stat,comm | grep -q '^Z' || ps | grep -q '[s]leep 0.1$'; do sleep 0.05; done")
	inShell(r, "a1", "kill -HUP 1")
	r.Eventually("the workload has the signal", func() bool { return r.Must("logs", "a1") == "hup\n" })
	r.Try("exec", "a1", "--", "kill", "1")
	assert.Contains(t, r.AwaitReason("actor/a1", "ContainerExited").Condition("Ready").Message, "exited with code 6")
	assert.Equal(t, "hup\nbye\n", r.Must("logs", "a1"))

	const orphan = "(sleep 0.05 &); while ps | grep -q '[s]leep 0.05$' || ps -o stat | grep -q Z; do sleep 0.1; done; echo reaped"
	assert.Equal(t, "reaped\n", r.Must("run", rig.Image(), "--", "sh", "-c", orphan))
}

func TestAnExitCodeAndTheLastOutputWaitForADaemon(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	// The signal comes from the host, since no exec is possible without a daemon.
	const script = `trap "echo last words; echo aside >&2; exit 23" TERM; echo armed; while :; do sleep 0.05; done`
	r.Apply(shellOnly("coder", rig.Image(), script), rig.Job("job", rig.Image(), fmt.Sprintf("sh, -c, %q", script)))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	r.Eventually("the job runs", func() bool { return r.Try("logs", "agentsandbox/job").Stdout == "armed\n" })
	r.Eventually("only these two have sandboxes", func() bool { return len(sandboxRoots(t, r)) == 2 })
	d.Stop(syscall.SIGKILL)
	for id, root := range sandboxRoots(t, r) {
		require.NoError(t, exec.Command(rig.Runsc(), "--root", root, "kill", id, "TERM").Run())
		r.Eventually("only the init is left", func() bool {
			listed, err := exec.Command(rig.Runsc(), "--root", root, "ps", "--format", "json", id).Output()
			return err == nil && strings.TrimSpace(string(listed)) == "[1]"
		})
	}
	r.Serve()
	assert.Contains(t, r.AwaitReason("actor/a1", "ContainerExited").Condition("Ready").Message, "exited with code 23")
	assert.EqualValues(t, 23, *r.AwaitEnd("job").ExitCode)
	for _, object := range []string{"a1", "agentsandbox/job"} {
		logs := r.Try("logs", object)
		assert.Contains(t, logs.Stdout, "last words\n", object)
		assert.Contains(t, logs.Stdout+logs.Stderr, "aside\n", object)
	}
}

// sandboxRoots returns runsc's state directory by the ID of each sandbox's first container.
func sandboxRoots(t *testing.T, r *rig.Rig) map[string]string {
	dirs, err := filepath.Glob(filepath.Join(r.StateDir, "sandboxes", "*", "run", "runsc"))
	require.NoError(t, err)
	roots := map[string]string{}
	for _, dir := range dirs {
		roots[filepath.Base(filepath.Dir(filepath.Dir(dir)))+"-00"] = dir
	}
	return roots
}

func TestAWorkloadThatAttacksItsInitHarmsOnlyItsOwnActor(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	r.Must("create", "neighbour", "--from", "sandboxtemplate/coder")

	// This is a whole request for the list of processes, which the init would answer with at least a header.
	const request = `printf '\3\0\0\0\0\0\0\0' | nc -w 1 $a 1014 | wc -c`
	assert.Equal(t, "0\n0\n", r.Must("exec", "-u", "1000", "a1", "--", "sh", "-c", "for a in sandbox 127.0.0.1; do "+request+"; done 2>/dev/null"))
	assert.Contains(t, r.Try("exec", "a1", "--", "/workload", "-port", "1014").Stderr, "address already in use")
	assert.NotZero(t, r.Try("exec", "-u", "1000", "a1", "--", "sh", "-c", "kill -STOP 1 || cat /proc/1/fd/0").Code)
	status, body := get(t, d, strings.TrimSpace(r.Must("url", "a1", "1014")))
	assert.Equal(t, http.StatusBadGateway, status)
	assert.Contains(t, body, "reserved")

	assert.Equal(t, "woken\n", inShell(r, "a1", "kill -STOP 1; touch /stopped; echo woken"))
	r.Must("suspend", "a1")

	killed := r.Try("exec", "a1", "--", "sh", "-c", "kill -9 1; sleep 100")
	assert.Equal(t, rig.Result{Stderr: "sluice: the actor ended while \"sh\" ran\n", Code: 125}, killed)
	r.AwaitReason("actor/a1", "ContainerExited")
	assert.Equal(t, 1, d.State("neighbour", "/count").Count)
	r.Must("resume", "a1")
	inShell(r, "a1", "test -e /stopped")
}

// serveDeb serves a Debian repository with one package, which has the program `greet`.
func serveDeb(t *testing.T, r *rig.Rig) string {
	source, repository := t.TempDir(), t.TempDir()
	const control = "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Sluice <sluice@example.com>\nDescription: greets\n"
	for _, dir := range []string{"", "DEBIAN", "usr", "usr/bin"} {
		require.NoError(t, os.MkdirAll(filepath.Join(source, dir), 0o755))
	}
	require.NoError(t, os.WriteFile(source+"/DEBIAN/control", []byte(control), 0o644))
	writeExecutable(t, source+"/usr/bin/greet", "#!/bin/sh\necho hello from apt\n")
	output, err := exec.Command("dpkg-deb", "--build", source, repository+"/greet.deb").CombinedOutput()
	require.NoError(t, err, string(output))
	deb := readFile(t, repository+"/greet.deb")
	index := fmt.Sprintf("%sFilename: greet.deb\nSize: %d\nSHA256: %x\n", control, len(deb), sha256.Sum256([]byte(deb)))
	require.NoError(t, os.WriteFile(repository+"/Packages", []byte(index), 0o644))
	return r.HTTP("apt.test", func(w http.ResponseWriter, req *http.Request) {
		http.ServeFile(w, req, filepath.Join(repository, filepath.Base(req.URL.Path)))
	}).URL
}

func TestUsersAndSudo(t *testing.T) {
	r := parallel(t)
	repository := serveDeb(t, r)
	r.Serve()
	const workload = "id >/dev/stdout; echo $HOME; exec sleep infinity"
	r.Apply(rig.Policy("apt", repository),
		shellOnly("plain", rig.DevImage(t), workload, "user: 1000"),
		shellOnly("admin", rig.DevImage(t), workload, "user: node", "allowPrivilegeEscalation: true")+"\n  egressPolicyRefs: [{name: apt}]",
		shellOnly("unknown", rig.DevImage(t), workload, "user: nonesuch"))
	const node = "uid=1000(node) gid=1000(node) groups=1000(node),50(staff)\n/home/node\n"
	for _, name := range []string{"plain", "admin"} {
		r.Must("create", name, "--from", "sandboxtemplate/"+name)
		assert.Equal(t, node, inShell(r, name, "id; echo $HOME"))
		r.Must("restart", name)
		r.Eventually("the workload has spoken", func() bool { return strings.HasSuffix(r.Must("logs", name), node) })
	}
	assert.Contains(t, r.Try("create", "a3", "--from", "sandboxtemplate/unknown").Stderr, "no such user")

	assert.Contains(t, r.Try("exec", "plain", "--", "sudo", "true").Stderr, "no new privileges")
	assert.Equal(t, "CapEff:\t0000000000000000\n", inShell(r, "plain", "grep CapEff /proc/self/status"))
	r.Must("suspend", "admin")
	assert.Equal(t, rig.Result{Stdout: "0\n"}, r.Try("exec", "admin", "--", "sudo", "id", "-u"))
	assert.Equal(t, rig.Result{Stdout: "0\r\n"}, r.Try("exec", "-t", "admin", "--", "sudo", "id", "-u"))
	inShell(r, "admin", "echo 'deb [trusted=yes] "+repository+" ./' | sudo tee /etc/apt/sources.list && sudo rm -f /etc/apt/apt.conf.d/99mmdebstrap && "+
		"sudo apt-get update -qq && sudo apt-get install -y -qq greet")
	assert.Equal(t, "hello from apt\n", r.Must("exec", "admin", "--", "greet"))
	assert.Equal(t, "0\n", r.Must("run", "-u", "node", "--allow-privilege-escalation", rig.DevImage(t), "--", "sudo", "id", "-u"))

	r.Must("exec", "-u", "root", "plain", "--", "useradd", "--create-home", "--groups", "audio", "added")
	as := func(user string, flags ...string) string {
		return r.Must(append(append([]string{"exec", "-u", user}, flags...), "plain", "--", "sh", "-c", "echo $(id -u) $(id -G) $HOME $PWD")...)
	}
	assert.Equal(t, "1001 1001 29 /home/added /\n", as("added"))
	assert.Equal(t, "0 0 /root /tmp\n", as("0", "-w", "/tmp"))
	assert.Equal(t, "1000 29 /elsewhere /\n", as("node:audio", "-e", "HOME=/elsewhere"))
	assert.Equal(t, "77 88 / /\n", as("77:88"))
	unknown := r.Try("exec", "-u", "nonesuch", "plain", "--", "true")
	assert.Equal(t, 125, unknown.Code)
	assert.Contains(t, unknown.Stderr, `user "nonesuch"`)
}
