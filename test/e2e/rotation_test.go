package e2e_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/operator/roots"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

type shownRoots struct {
	roots.Status
	Holders []roots.Holder
}

func showRoots(t *testing.T, r *rig.Rig) (shown shownRoots) {
	require.NoError(t, json.Unmarshal([]byte(r.Must("roots", "-o", "json")), &shown))
	return shown
}

func rotateRoot(t *testing.T, r *rig.Rig) trust.RootID {
	said := r.Must("roots", "rotate")
	current := showRoots(t, r).Current(roots.Gateway)
	require.Contains(t, said, "gateway root "+string(current)+" has replaced")
	return current
}

// ownRoots returns the installation's roots in a bundle.
func ownRoots(bundle string) (ids []trust.RootID) {
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && strings.HasPrefix(cert.Subject.CommonName, "Sluice root") {
			ids = append(ids, trust.IDOf(cert))
		}
	}
	return ids
}

func rootsIn(r *rig.Rig, actor string) []trust.RootID {
	return ownRoots(inShell(r, actor, "cat $SSL_CERT_FILE"))
}

// residentsImage is the clients' image with the programs of testdata/rotation and the Go workload in its root.
func residentsImage(t *testing.T, r *rig.Rig) string {
	base := strings.TrimPrefix(rig.ClientsImage(t), "dir:")
	dir := filepath.Join(t.TempDir(), "image")
	output, err := exec.Command("sh", "-ec", `cp -al "$1" "$2" 2>/dev/null || cp -aT --remove-destination "$1" "$2"; cp testdata/rotation/* "$3" "$2"`,
		"sh", base, dir, filepath.Join(rig.RootFS(), "workload")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	r.Must("run", "-v", dir+":/image", rig.ClientsImage(t), "--", "javac", "-J-XX:TieredStopAtLevel=1", "/image/Resident.java")
	return "dir:" + dir
}

func TestRealClientsWithARootInMemorySurviveRotations(t *testing.T) {
	r := parallel(t)
	r.SweepOnFailure()
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "robot", Password: "open-sesame"})
	git.Commit(t, "private.git", ociimage.File{Name: "README", Content: "hello"})
	// Each round has an origin of its own, so that no client can reuse a connection.
	var origins []string
	destinations := []string{`{origin: "` + git.URL + `", authentication: {header: Authorization, basicUser: robot, secretKeyRef: {name: keys, key: token}}}`}
	for i := range 3 {
		origins = append(origins, r.HTTPS(fmt.Sprintf("api%d.test", i), showCredentials).URL)
		destinations = append(destinations, withBearer(origins[i]))
	}
	const intercepted = `["Bearer open-sesame"] []`
	assertVerifies := func(actor, origin string, root trust.RootID) {
		t.Helper()
		output := r.Must("exec", actor, "--", "bash", "-ec", `
			for port in 9001 9002 9003; do exec 3<>/dev/tcp/127.0.0.1/$port; echo $0 >&3; cat <&3; echo; done
			curl -sS localhost:8080/fetch?url=$0; echo
			curl -sS $0; echo
			git ls-remote $1 >/dev/null`, origin, git.RepoURL("private.git"))
		assert.Equal(t, strings.Repeat(intercepted+"\n", 5), output, "Python, Node, Java, Go and curl in %s", actor)
		assert.Equal(t, []trust.RootID{root}, rootsIn(r, actor), actor)
	}

	r.Program = releasedSluice(t)
	d := r.Serve()
	r.Apply(rig.Secret("keys", "token: open-sesame"), rig.Policy("skills", destinations...), `kind: SandboxTemplate
metadata: {name: clients}
spec:
  containers:
    - name: app
      image: "`+residentsImage(t, r)+`"
      command: [bash, -c]
      args:
        - |
          python3 /resident.py & node /resident.js & java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx64m -cp / Resident &
          for port in 9001 9002 9003; do until { echo >/dev/tcp/127.0.0.1/$port; } 2>/dev/null; do sleep 0.2; done; done
          exec /workload -fetch `+origins[0]+`
      readyz: {httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 80}
  spares: 0
  `+usesSkills)
	r.Must("create", "running", "--from", "sandboxtemplate/clients")
	r.Must("create", "asleep", "--from", "sandboxtemplate/clients")
	r.Must("suspend", "asleep")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)

	r.Program = rig.Sluice()
	d = r.Serve()
	first := showRoots(t, r).Current(roots.Gateway)
	second := rotateRoot(t, r)
	r.Must("create", "later", "--from", "sandboxtemplate/clients")
	assertVerifies("running", origins[1], first)
	assertVerifies("later", origins[1], second)

	rotateRoot(t, r)
	r.Must("fork", "later", "fork")
	d.Stop(syscall.SIGKILL)
	r.Serve()
	for actor, root := range map[string]trust.RootID{"running": first, "asleep": first, "later": second, "fork": second} {
		assertVerifies(actor, origins[2], root)
	}
	assert.Equal(t, 1, r.Status("actor/running").Activations)
}

func TestNewSandboxesGetOnlyTheNewRootAndRetiringDeletesTheOldKey(t *testing.T) {
	r := parallel(t)
	assert.Contains(t, r.Try("roots", "rotate").Stderr, "holds no root yet")
	api, other := r.HTTPS("api.test", showCredentials), r.HTTPS("other.test", showCredentials)
	d := r.Serve()
	r.Apply(rig.Secret("keys", "token: open-sesame"), rig.Policy("skills", withBearer(api.URL), withBearer(other.URL)),
		shellTemplate("exec 3<$SSL_CERT_FILE; /workload -fetch "+api.URL, usesSkills, "spares: 1"))
	r.Must("create", "old", "--from", "sandboxtemplate/coder")
	r.Must("create", "unused", "--from", "sandboxtemplate/coder", "--suspended")
	r.Eventually("a spare under the first root is ready", func() bool { return d.Stock().Spares == 1 })
	first := showRoots(t, r).Current(roots.Gateway)
	rootFile := filepath.Join(r.StateDir, "authority", "root.pem")
	stored := readFile(t, rootFile)
	_, key, _ := strings.Cut(stored, "PRIVATE KEY-----\n")
	key = strings.Split(key, "\n")[1]

	for args, cause := range map[string]string{
		"rotate control": "one machine has no control root", "rotate other": "write gateway or control", "rotate --pause": "for the control root",
		"retire " + string(first): "is the current one",
	} {
		result := r.Try(strings.Fields("roots " + args)...)
		assert.Equal(t, 1, result.Code, args)
		assert.Contains(t, result.Stderr, cause)
	}
	assertOneMessage(t, r.Try("roots", "retire", "nothing"), 3, "no gateway root has the ID")
	require.Equal(t, stored, readFile(t, rootFile))

	second := rotateRoot(t, r)
	assert.Equal(t, []trust.RootID{second}, ownRoots(r.Must("run", rig.Image(), "--", "cat", "/run/sluice/ca-bundle.pem")))
	r.Must("resume", "unused")
	r.Must("create", "new", "--from", "sandboxtemplate/coder")
	for _, actor := range []string{"unused", "new"} {
		assert.Equal(t, []trust.RootID{second}, rootsIn(r, actor), actor)
	}
	assert.NotEqual(t, d.State("old", "/").Boot, d.State("new", "/").Boot)
	r.Must("fork", "old", "fork")
	r.Must("suspend", "fork")
	r.Must("fork", "new", "new-fork")
	assert.Regexp(t, fmt.Sprintf(`(?s)%s +Previous.*ROOT\ndefault +actor/fork +%[1]s\ndefault +actor/old +%[1]s\n$`, first), r.Must("roots"))

	kept := r.Try("roots", "retire")
	assert.Equal(t, 1, kept.Code)
	assert.Contains(t, kept.Stderr, "kept root "+string(first))
	assert.Equal(t, stored, readFile(t, rootFile)[:len(stored)])

	r.Must("roots", "retire", "--force")
	r.Must("roots", "retire", string(first))
	assert.NotContains(t, readFile(t, rootFile), key)
	assert.Equal(t, []trust.RootID{second}, rootsIn(r, "fork"), "a wake brings the current root")
	body, _ := d.Fetch("old", other.URL)
	assert.Contains(t, body, "unknown authority")
	_, verified := d.Fetch("new", other.URL)
	assert.True(t, verified)
	// A process that starts in the woken actor reads the new bundle, and is served under it.
	r.Must("exec", "fork", "--", "/workload", "-once", "-fetch", other.URL)

	rotateRoot(t, r)
	r.Must("delete", "actor/unused", "actor/new", "actor/new-fork", "actor/fork", "--wait")
	assert.Contains(t, r.Must("roots", "retire"), string(second)+" is retired", "the actor that is left needs another root")
}

func TestAnInstallationKnowsItsSnapshotsAfterItsFirstRootIsRetired(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	r.Must("suspend", "a1")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)

	r.Must("roots", "rotate")
	assert.Contains(t, r.Try("roots", "retire").Stderr, "cannot tell what still trusts an old root")
	r.Must("roots", "retire", "--force")
	require.NoError(t, os.Remove(filepath.Join(r.StateDir, "store.db")))
	r.Serve()
	assert.Contains(t, r.Must("prune", "--orphans"), "of actor/a1")
}
