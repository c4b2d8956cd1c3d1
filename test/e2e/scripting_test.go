package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// labelledPolicy takes the inside of a YAML flow mapping.
func labelledPolicy(name, labels string) string {
	return strings.Replace(rig.Policy(name, "https://a.test"), "}", ", labels: {"+labels+"}}", 1)
}

// printedActor fails unless the text is one actor in JSON, and nothing more.
func printedActor(t *testing.T, text string) (actor v1alpha1.Actor) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &actor), text)
	require.Equal(t, "Actor", actor.Kind)
	return actor
}

// printedPhases is printedActor for a List. It returns each actor's name and phase.
func printedPhases(t *testing.T, text string) map[string]v1alpha1.ActorPhase {
	t.Helper()
	var list v1alpha1.ActorList
	require.NoError(t, json.Unmarshal([]byte(text), &list), text)
	require.Equal(t, "List", list.Kind)
	phases := map[string]v1alpha1.ActorPhase{}
	for _, actor := range list.Items {
		phases[actor.Name] = actor.Status.Phase
	}
	return phases
}

func TestAnExitCodeSaysWhatWentWrong(t *testing.T) {
	r := parallel(t)
	serveNames(r)
	for line, want := range map[string]int{
		"get actor/absent":                          3,
		"describe absent":                           3,
		"wait actor/absent":                         3,
		"delete actor/absent":                       3,
		"suspend absent":                            3,
		"resume absent":                             3,
		"fork absent copy":                          3,
		"logs absent":                               3,
		"logs helper":                               3,
		"egress absent":                             3,
		"egress absent --list":                      3,
		"explain absent https://a.test":             3,
		"explain absent https://a.test --exit-code": 3,
		"cp absent:/file " + t.TempDir():            3,
		"cp " + r.File("f", "") + " absent:/":       3,
		"create new --from agent/absent":            3,
		"delete actor/absent agent/absent":          3,
		"create alpha --from agent/helper":          4,
		"fork alpha beta":                           4,
		"get nonsense":                              1,
		"get actors -o table":                       1,
		"suspend":                                   1,
		"wait actor/alpha --timeout 0":              1,
		"create Not_A_Name --from agent/helper":     1,
		"exec absent -- true":                       125,
	} {
		result := r.Try(strings.Fields(line)...)
		assert.Equal(t, want, result.Code, "sluice %s: %s", line, result.Stderr)
		assert.Empty(t, result.Stdout, line)
		assert.NotEmpty(t, result.Stderr, line)
	}

	partly := r.Try("delete", "actors", "absent", "beta")
	assert.Equal(t, 3, partly.Code)
	assert.Equal(t, "actor/beta deleted\n", partly.Stdout, "a failure does not stop the others")

	require.NoError(t, os.Chmod(filepath.Dir(r.StateDir), 0o755))
	for line, want := range map[string]int{"get actors": 5, "delete actor/alpha": 5, "roots": 5, "exec alpha -- true": 125} {
		command := r.Command(strings.Fields(line)...)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		assertOneMessage(t, r.Launch(command).Wait(), want, "sudo")
	}
}

func TestExplainExitsWithItsAnswerOnlyIfAsked(t *testing.T) {
	r := parallel(t)
	serveNames(r)
	assert.Contains(t, r.Must("explain", "policy/tickets", "https://tickets.test", "--exit-code"), "allowed by")
	denial := r.Must("explain", "policy/tickets", "https://other.test")
	assert.Contains(t, denial, "denied")
	assert.Equal(t, rig.Result{Stdout: denial, Code: 1}, r.Try("explain", "policy/tickets", "https://other.test", "--exit-code"))
	asJSON := r.Try("explain", "policy/tickets", "https://other.test", "--exit-code", "-o", "json")
	assert.Equal(t, 1, asJSON.Code)
	assert.Contains(t, asJSON.Stdout, `"allowed": false`)
}

func TestASelectorChoosesWhatIsListedAndDeleted(t *testing.T) {
	r := parallel(t)
	r.Serve()
	file := r.File("policies.yaml", rig.Manifest(
		labelledPolicy("a", "team: red, tier: free"), labelledPolicy("b", "team: red"), labelledPolicy("c", "team: blue"), labelledPolicy("d", ""),
	))
	r.Must("apply", "-f", file)
	r.Must("apply", "-f", file, "-n", "other")
	names := func(flags ...string) string {
		listed := r.Must(append([]string{"get", "policies", "-o", "name"}, flags...)...)
		return strings.NewReplacer("egresspolicy/", "", "\n", "").Replace(listed)
	}
	for selector, want := range map[string]string{
		"team=red": "ab", "team==red,tier!=free": "b", "team in (blue, green)": "c", "team notin (red)": "cd", "tier": "a", "!team": "d", "team=none": "",
	} {
		assert.Equal(t, want, names("-l", selector), selector)
	}
	assert.Equal(t, "a", names("-l", "tier=free", "-l", "team"), "every -l must match")
	assert.Equal(t, "cc", names("-l", "team=blue", "-A"))

	for _, selector := range []string{"", " ", ",", "=", "=red", "team=red,", "team in (red", "team=red blue"} {
		for _, command := range [][]string{{"delete", "policies"}, {"get", "policies"}, {"suspend"}, {"resume"}} {
			assertOneMessage(t, r.Try(append(command, "-l", selector)...), 1, "write a selector such as")
		}
	}
	for _, line := range []string{
		"delete policies", "delete -l team", "delete policy/a -l team", "delete policy a -l team", "delete -l team -f " + file,
		"get policy/a -l team", "suspend a1 -l team",
	} {
		assertOneMessage(t, r.Try(strings.Fields(line)...), 1)
	}
	assert.Equal(t, rig.Result{Stderr: "sluice: no egresspolicies found\n"}, r.Try("delete", "policies", "-l", "team=none"))
	require.Equal(t, "abcd", names())

	assert.Equal(t, "egresspolicy/a deleted\negresspolicy/b deleted\n", r.Must("delete", "policies", "-l", "team=red", "--wait"))
	assert.Equal(t, "cd", names())
	assert.Equal(t, "abcd", names("-n", "other"))
}

func TestAWatchFollowsWhatItsSelectorMatches(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(labelledPolicy("first", "team: red"), labelledPolicy("other", "team: blue"))
	watch := r.Start("get", "policies", "-w", "-l", "team=red")
	watch.AwaitOutput("first")
	r.Apply(labelledPolicy("later", "team: blue"))
	r.Apply(labelledPolicy("second", "team: red"))
	watch.AwaitOutput("second")
	r.Apply(labelledPolicy("first", "team: blue"))
	watch.AwaitOutput("deleted")
	assert.Regexp(t, `(?m)^first .* deleted$`, watch.Output())
	assert.NotRegexp(t, "other|later", watch.Output())
	assert.Equal(t, 1, strings.Count(watch.Output(), "NAME"))
}

func TestActorsAreChangedByLabelAndPrintedAsJSON(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(rig.Template("coder", ""))
	create := func(name string, flags ...string) []string {
		return append([]string{"create", name, "--from", "sandboxtemplate/coder", "-o", "json"}, flags...)
	}
	created := printedActor(t, r.Must(create("a1", "-l", "team=red", "-l", "example.com/user=42")...))
	assert.Equal(t, map[string]string{"team": "red", "example.com/user": "42"}, created.Labels)
	assert.Equal(t, v1alpha1.ActorRunning, created.Status.Phase)
	r.Must(create("a2", "-l", "team=red", "--suspended")...)
	for label, says := range map[string]string{"team": "K=V", "team=a b": "labels", "a b=red": "labels"} {
		assertOneMessage(t, r.Try(create("bad", "-l", label)...), 1, says)
	}
	forked := printedActor(t, r.Must("fork", "a1", "a3", "-o", "json"))
	assert.Equal(t, "a3", forked.Name)
	assert.Empty(t, forked.Labels)

	type phases = map[string]v1alpha1.ActorPhase
	const running, suspended = v1alpha1.ActorRunning, v1alpha1.ActorSuspended
	assert.Equal(t, phases{"a1": suspended, "a2": suspended}, printedPhases(t, r.Must("suspend", "-l", "team=red", "-o", "json")))
	assert.Equal(t, "Running", r.Status("actor/a3").Phase)
	assert.Equal(t, "actor/a1 resumed\n", r.Must("resume", "-l", "example.com/user=42"))
	assert.Equal(t, phases{"a1": running, "a2": suspended, "a3": running}, printedPhases(t, r.Must("get", "actors", "-o", "json")))
	assert.Equal(t, running, printedActor(t, r.Must("resume", "a1", "-o", "json")).Status.Phase)
	assert.Empty(t, printedPhases(t, r.Must("resume", "-l", "team=none", "-o", "json")))

	partly := r.Try("suspend", "absent", "a3", "-o", "json")
	assert.Equal(t, 3, partly.Code)
	assert.Equal(t, phases{"a3": suspended}, printedPhases(t, partly.Stdout))
	assert.Empty(t, r.Try("suspend", "absent", "-o", "json").Stdout)

	assert.Equal(t, forked.UID, printedActor(t, r.Must("delete", "actor/a3", "-o", "json", "--wait")).UID)
	assert.Equal(t, phases{"a1": running, "a2": suspended}, printedPhases(t, r.Must("delete", "actors", "-l", "team", "-o", "json", "--wait")))
	assert.Empty(t, r.Must("get", "actors", "-o", "name"))
}

func TestDeletingASecretPrintsNoValue(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(rig.Secret("keys", "token: abcdef"))
	printed := r.Must("delete", "secret/keys", "-o", "json")
	assert.Contains(t, printed, `"token"`)
	assert.NotRegexp(t, "abcdef|YWJjZGVm", printed)
}

func TestEveryTimeoutTakesDays(t *testing.T) {
	r := parallel(t)
	r.Serve()
	file := r.File("policy.yaml", rig.Manifest(rig.Policy("p", "https://a.test")))
	for _, line := range []string{"apply --wait -f " + file, "wait policy/p --for Enforced", "delete --wait policy/p", "roots rotate", "roots retire"} {
		assertOneMessage(t, r.Try(append(strings.Fields(line), "--timeout", "7")...), 1, "such as 30d")
		r.Must(append(strings.Fields(line), "--timeout", "7d")...)
	}
}
