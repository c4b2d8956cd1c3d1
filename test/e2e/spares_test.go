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
		return stock.Spares == count && stock.EmptySandboxes == count && len(r.Processes("runsc-sandbox")) >= 2*count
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
	before := r.Processes("runsc-sandbox")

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

	r.Must("delete", "--wait", "actor", "eager", "lazy")
	awaitSpares(r, d, 2)
	kept := slices.DeleteFunc(r.Processes("runsc-sandbox"), func(pid int) bool { return !slices.Contains(before, pid) })
	assert.Len(t, kept, 2, "the claimed sandboxes are gone, and the empty ones stay")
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

func TestSparesGiveWayWhenMemoryIsLow(t *testing.T) {
	r := parallel(t)
	meminfo := r.File("meminfo", "")
	setAvailable := func(percent int) {
		file, err := os.OpenFile(meminfo, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer file.Close()
		_, err = fmt.Fprintf(file, "MemTotal: 10000000 kB\nMemAvailable: %02d00000 kB\n", percent)
		require.NoError(t, err)
	}
	setAvailable(50)
	// In a mount namespace of its own, the daemon reads that file for the kernel's.
	serve := r.ServeCommand()
	command := exec.Command("unshare", append([]string{"-m", "sh", "-c", `mount --bind "$0" /proc/meminfo && exec "$@"`, meminfo}, serve.Args...)...)
	command.Env = serve.Env
	d := r.LaunchDaemon(command)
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
