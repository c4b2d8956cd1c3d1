package e2e_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func assertOneMessage(t *testing.T, result rig.Result, code int, says ...string) {
	t.Helper()
	assert.Equal(t, code, result.Code, result.Stderr)
	assert.Equal(t, 1, strings.Count(result.Stderr, "\n"), result.Stderr)
	for _, part := range says {
		assert.Contains(t, result.Stderr, part)
	}
}

func TestRunRefusesBadInputWithOneMessage(t *testing.T) {
	r := parallel(t)
	for says, args := range map[string][]string{
		"usage: sluice run":     {"run"},
		"sluice run --help":     shell("true", "--alow", "x"),
		"paths":                 shell("true", "--allow", "https://a.test/v1"),
		"PORT[/PATH]":           shell("true", "--readyz", "/readyz"),
		"512Mi":                 shell("true", "--memory", "lots"),
		"HOST:GUEST":            shell("true", "-v", "/tmp"),
		"/no/such":              shell("true", "-v", "/no/such:/x"),
		"Sluice's own":          shell("true", "-v", "/tmp:/run/sluice/x"),
		"HOSTPORT:PORT":         shell("true", "-p", "80"),
		"cannot write":          shell("true", "--report", "/no/such/report.json"),
		"make build":            shell("true", "--runsc", "/no/such/runsc"),
		"nobody-here":           shell("true", "-u", "nobody-here"),
		"/no/such/image":        {"run", "dir:/no/such/image", "--", "true"},
		"give a command":        {"run", rig.Image()},
		"check the command":     {"run", rig.Image(), "--", "no-such-program"},
		"give sandboxtemplate/": shell("true", "-f", r.File("t.yaml", rig.Manifest(rig.Template("t", "")))),
	} {
		assertOneMessage(t, r.Try(args...), 125, says)
	}
}

func TestAMissingPrerequisiteSaysWhatToDo(t *testing.T) {
	r := parallel(t)
	r.HostFlags = nil
	for code, args := range map[int][]string{125: shell("true"), 1: {"serve"}} {
		command := r.Command(args...)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		assertOneMessage(t, r.Launch(command).Wait(), code, "need root", "sudo")
	}
	assertOneMessage(t, r.Try("get", "actors"), 1, "sluice serve")
	assert.NoDirExists(t, r.StateDir)

	doctor := r.Try("doctor", "--runsc", "/no/such/runsc")
	assert.Equal(t, 1, doctor.Code)
	assert.Regexp(t, `FAIL +runsc .*make build`, doctor.Stdout)
	assert.Regexp(t, `ok +sandbox`, r.Must("doctor"))
}

func TestABadManifestStoresNothing(t *testing.T) {
	r := parallel(t)
	r.Serve()
	good := rig.Policy("good", "https://a.test")
	for says, bad := range map[string]string{
		"egressPolicyRefs": rig.Template("t", "", "egresPolicyRefs: []"),
		"bad.yaml:":        "kind: EgressPolicy\nmetadata: {name: [",
	} {
		assertOneMessage(t, r.Try("apply", "-f", r.File("bad.yaml", rig.Manifest(good, bad))), 1, says)
	}
	assert.Empty(t, r.Must("get", "egresspolicies", "-o", "name"))

	r.Apply(strings.Replace(rig.Template("t", ""), rig.Image(), "oci:/no/such/layout", 1))
	assert.Contains(t, r.AwaitReason("sandboxtemplate/t", "ImagePullFailed").Condition("Ready").Message, "/no/such/layout")
}
