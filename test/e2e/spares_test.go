package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func awaitSpares(r *rig.Rig, d *rig.Daemon, count int) {
	r.Eventually(fmt.Sprint("there are ", count, " spares"), func() bool {
		stock := d.Stock()
		return stock.Spares == count && stock.EmptySandboxes >= count && len(r.Processes("runsc-sandbox")) >= 2*count
	})
}

func headStart(r *rig.Rig, actor string) string {
	return r.Status("actor/" + actor).LastActivation.HeadStart
}

func TestAnActorsFirstStartClaimsASpareOnce(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("skills.test", rig.Text("skill"))
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", `-refetch, -fetch, "`+origin.URL+`"`, "spares: 2", "egressPolicyRefs: [{name: skills}]"))
	awaitSpares(r, d, 2)

	r.Must("create", "eager", "--from", "sandboxtemplate/coder", "--param", "task=one")
	r.Must("create", "lazy", "--from", "sandboxtemplate/coder", "--suspended")
	seeds := map[string]bool{}
	for _, name := range []string{"eager", "lazy"} {
		state := d.State(name, "/count")
		assert.Equal(t, rig.State{Boot: state.Boot, Skill: "skill", Name: name, Count: 1, Ready: true}, state)
		assert.Equal(t, "Spare", headStart(r, name))
		assert.NotEmpty(t, r.Egress(name), "the fetch that it needed to become ready is its own")
		seeds[inShell(r, name, "cat /run/sluice/identity/seed")] = true
	}
	assert.Len(t, seeds, 2)
	assert.Equal(t, "one", inShell(r, "eager", "cat /run/sluice/params/task"))
	assert.Empty(t, inShell(r, "lazy", "ls /run/sluice/params"))
	assert.Regexp(t, `(?s)Last activation:\n  head start +Spare\n.*  launch +[0-9.]+ ms\n  afterRestore.*  readyz.*  total`, r.Must("describe", "actor/lazy"))
	assert.EqualValues(t, 2, d.Metric(`sluice_worker_activation_step_seconds_count{head_start="Spare",operation="restore",step="readyz"}`))

	awaitSpares(r, d, 2)
	before := r.Processes("runsc-sandbox")
	assert.Len(t, before, 6)
	r.Must("delete", "--wait", "actor", "eager", "lazy")
	after := r.Processes("runsc-sandbox")
	assert.Len(t, after, 4, "the claimed sandboxes are gone")
	assert.Subset(t, before, after, "the spares and the empty ones stay")
}

func TestResumeAndForkUseAnEmptySandbox(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("api.test", rig.Text("hello"))
	d := r.Serve()
	template := rig.Template("coder", "", "spares: 1", "egressPolicyRefs: [{name: api}]")
	template = strings.Replace(template, "      args: []", "      resources: {cpu: 1500m}", 1)
	template = strings.Replace(template, "  spares", "    - {name: side, image: "+rig.Image()+", command: [sleep, '1000']}\n  spares", 1)
	r.Apply(rig.Policy("api", origin.URL), template)
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.State("a1", "/count")
	const network = "(ip -o addr; ip -o link) | cut -d' ' -f2-; ip route | sort"
	inShell(r, "a1", "echo kept >/file")

	awaitSpares(r, d, 1)
	r.Must("fork", "a1", "a2")
	r.Must("suspend", "a1")
	awaitSpares(r, d, 1)
	for _, name := range []string{"a1", "a2"} {
		assert.Equal(t, 2, d.State(name, "/count").Count)
		assert.Equal(t, "EmptySandbox", headStart(r, name))
		assert.Equal(t, "kept\n", inShell(r, name, "cat /file"))
		body, _ := d.Fetch(name, origin.URL)
		assert.Equal(t, "hello", body)
		_, escaped := d.Fetch(name, "https://denied.test")
		assert.False(t, escaped)
	}
	for _, pid := range r.Processes("runsc-sandbox") {
		assert.Contains(t, []string{"250000", "unlimited"}, cpuQuota(t, pid))
	}

	r.Apply(strings.Replace(template, "spares: 1", "spares: 0", 1))
	awaitSpares(r, d, 0)
	r.Must("create", "plain", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "None", headStart(r, "plain"))
	assert.Equal(t, inShell(r, "plain", network), inShell(r, "a1", network), "the network is as runsc would have set it up")
	r.Eventually("only the actors are left", func() bool { return len(r.Processes("runsc-sandbox")) == 3 })
	for _, pid := range r.Processes("runsc-sandbox") {
		assert.Equal(t, "250000", cpuQuota(t, pid))
	}
}

// cpuQuota returns the microseconds in each period that a process's cgroup may run for.
func cpuQuota(t *testing.T, pid int) string {
	for line := range strings.Lines(readFile(t, "/proc/"+itoa(pid)+"/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, file := range []string{filepath.Join("cpu", fields[2], "cpu.cfs_quota_us"), filepath.Join(fields[2], "cpu.max")} {
			if text, err := os.ReadFile("/sys/fs/cgroup/" + file); err == nil && strings.Contains(fields[2], "sluice-") {
				return strings.NewReplacer("-1", "unlimited", "max", "unlimited").Replace(strings.Fields(string(text))[0])
			}
		}
	}
	return ""
}

func TestAnUnclaimedSpareReachesNothingAndIsRefusedNothing(t *testing.T) {
	r := parallel(t)
	origin := r.HTTP("busy.test", func(http.ResponseWriter, *http.Request) {})
	d := r.Serve()
	// It is always in the middle of a lookup or a request, or about to be, and ends the workload at the first refusal.
	script := "while :; do wget -qO /dev/null " + origin.URL + " 2>/tmp/error || ! grep -E \"403|refused|bad address\" /tmp/error || kill -9 1; done & true"
	r.Apply(rig.Policy("busy", origin.URL), shellTemplate(script, "spares: 2", "egressPolicyRefs: [{name: busy}]"))
	r.Await("sandboxtemplate/coder", "Ready")
	sent := len(origin.Requests())
	awaitSpares(r, d, 2)
	assert.Len(t, origin.Requests(), sent)

	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "Spare", headStart(r, "a1"))
	r.Eventually("the actor is sending", func() bool { return len(origin.Requests()) > sent+3 })
	assert.Empty(t, r.Egress("a1", "--denied"))
	assert.Equal(t, "Running", r.Status("actor/a1").Phase)
}

func TestSparesFollowTheReadyRevision(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(strings.Replace(rig.Template("coder", ""), "spares: 0", "", 1))
	awaitSpares(r, d, 1)
	r.Must("create", "old", "--from", "sandboxtemplate/coder")
	awaitSpares(r, d, 1)
	before := r.Processes("runsc-sandbox")

	r.Apply(rig.Template("coder", "-retry", "spares: 1"))
	r.Await("sandboxtemplate/coder", "Ready")
	r.Eventually("the old revision has only its actor", func() bool {
		return len(slices.DeleteFunc(r.Processes("runsc-sandbox"), func(pid int) bool { return !slices.Contains(before, pid) })) == 1
	})
	awaitSpares(r, d, 1)
	r.Must("create", "new", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "Spare", headStart(r, "new"))
	assert.NotEqual(t, d.State("old", "/").Boot, d.State("new", "/").Boot)

	r.Must("delete", "--wait", "actor", "old", "new")
	awaitSpares(r, d, 1)
	killed := r.Processes("runsc-sandbox")
	for _, pid := range killed {
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	r.Eventually("the dead ones have been replaced", func() bool { return len(r.Processes("runsc-sandbox")) == 2 && d.Stock().EmptySandboxes == 1 })

	r.Must("delete", "--wait", "sandboxtemplate/coder")
	r.Eventually("nothing is kept", func() bool { return len(r.Mounts()) == 0 })
}

// serveWithFigure starts a daemon that reads a text for a file of the kernel's. set puts another number in the text, at the same width.
func serveWithFigure(t *testing.T, r *rig.Rig, kernelFile, format string, first int) (d *rig.Daemon, set func(int)) {
	path := r.File("figure", fmt.Sprintf(format, first))
	serve := r.ServeCommand()
	command := exec.Command("unshare", append([]string{"-m", "sh", "-c", `mount --bind "$0" ` + kernelFile + ` && exec "$@"`, path}, serve.Args...)...)
	command.Env = serve.Env
	return r.LaunchDaemon(command), func(figure int) {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer file.Close()
		_, err = fmt.Fprintf(file, format, figure)
		require.NoError(t, err)
	}
}

func TestEmptySandboxesFollowABurst(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(rig.Template("coder", "", "spares: 1"))
	awaitSpares(r, d, 1)
	burst := func(prefix string, count int) (names []string) {
		var actors []string
		for i := range count {
			names = append(names, fmt.Sprint(prefix, i))
			actors = append(actors, "kind: Actor\nmetadata: {name: "+names[i]+"}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}}")
		}
		r.Apply(actors...)
		for _, name := range names {
			r.Await("actor/"+name, "Ready")
		}
		return names
	}
	r.Must(append([]string{"delete", "--wait", "actor"}, burst("a", 6)...)...)
	r.Eventually("there are enough for most of such a burst", func() bool { return d.Stock().EmptySandboxes >= 3 && d.Stock().Spares == 1 })
	assert.LessOrEqual(t, d.Metric("sluice_worker_wanted_empty_sandboxes"), 5.0)
	for _, name := range burst("b", 4) {
		assert.NotEqual(t, "None", headStart(r, name))
	}
}

func TestAStartWaitsWhileTheMachineIsShortOfThreads(t *testing.T) {
	r := parallel(t)
	d, setThreads := serveWithFigure(t, r, "/proc/loadavg", "0.10 0.10 0.10 1/%08d 1\n", 100)
	r.Apply(rig.Template("coder", "", "spares: 1"))
	r.Must("create", "old", "--from", "sandboxtemplate/coder")

	setThreads(99_999_999)
	r.Apply("kind: Actor\nmetadata: {name: new}\nspec: {sourceRef: {kind: SandboxTemplate, name: coder}}")
	r.Eventually("the actor says why it waits", func() bool {
		return strings.Contains(r.Status("actor/new").Condition("Ready").Message, "kernel.pid_max")
	})
	r.Eventually("only the old actor has a sandbox", func() bool { return len(r.Processes("runsc-sandbox")) == 1 })
	assert.True(t, d.State("old", "/").Ready)

	setThreads(100)
	r.Await("actor/new", "Ready")
}

func TestSparesGiveWayWhenMemoryIsLow(t *testing.T) {
	r := parallel(t)
	d, setAvailable := serveWithFigure(t, r, "/proc/meminfo", "MemTotal: 10000000 kB\nMemAvailable: %02d00000 kB\n", 50)
	r.Apply(rig.Template("coder", "", "spares: 1"))
	awaitSpares(r, d, 1)

	setAvailable(5)
	r.Eventually("the spares are gone", func() bool { return len(r.Processes("runsc-sandbox")) == 0 })
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "None", headStart(r, "a1"))
	assert.True(t, d.State("a1", "/").Ready)

	setAvailable(50)
	awaitSpares(r, d, 1)
}
