package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// detached starts a script in the background, and returns its ID.
func detached(r *rig.Rig, actor, script string, flags ...string) string {
	return strings.TrimSuffix(r.Must(slices.Concat([]string{"exec", "-d"}, flags, []string{actor, "--", "sh", "-c", script})...), "\n")
}

type listedProcess struct {
	ID, State, Container string
	Command              []string
	ExitCode             *int
}

func processesOf(t *testing.T, r *rig.Rig, actor string) (all []listedProcess) {
	require.NoError(t, json.Unmarshal([]byte(r.Must("ps", actor, "-o", "json")), &all))
	return all
}

const untilGo = "until test -e /go; do sleep 0.05; done"

func TestAProcessLivesThroughEverythingButARestart(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	script := "echo before; echo aside >&2; " + untilGo + "; cat /run/sluice/identity/name; exit 7"
	id, ended := detached(r, "a1", script), detached(r, "a1", "echo early; exit 3")
	terminal := detached(r, "a1", untilGo+"; tty >/dev/tty", "-t")
	assert.Regexp(t, "^[0-9a-f]{8}$", id)
	assert.Equal(t, rig.Result{Stdout: "early\n", Code: 3}, r.Try("attach", "a1", ended))

	assert.Empty(t, r.Try("suspend", "a1").Stderr)
	r.Must("fork", "a1", "cold")
	r.Must("resume", "a1")
	r.Must("fork", "a1", "warm")
	r.Must("checkpoint", "a1", "c1")
	r.Must("create", "copy", "--from", "checkpoint/c1")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGUSR1} {
		d.Stop(signal)
		d = r.Serve()
	}
	finish := func(name string) {
		t.Helper()
		assert.Equal(t, listedProcess{ID: id, State: "Running", Container: "app", Command: []string{"sh", "-c", script}}, processesOf(t, r, name)[0], name)
		inShell(r, name, "touch /go")
		for range 2 {
			assert.Equal(t, rig.Result{Stdout: "before\n" + name, Stderr: "aside\n", Code: 7}, r.Try("attach", name, id))
		}
		assert.Equal(t, rig.Result{Stdout: "early\n", Code: 3}, r.Try("attach", name, ended))
		assert.Equal(t, rig.Result{Stdout: "/dev/pts/0\r\n"}, r.Try("attach", name, terminal))
	}
	for _, name := range []string{"a1", "cold", "warm", "copy"} {
		finish(name)
	}
	r.Must("revert", "a1", "c1")
	finish("a1")
	assert.Regexp(t, id+` +app +\d+ +0 +Exited +7 `, r.Must("ps", "a1"))

	r.Must("restart", "a1")
	assert.Empty(t, processesOf(t, r, "a1"))
	for _, args := range [][]string{{"attach", "a1", id}, {"kill", "a1", id}, {"attach", "a1", "0"}, {"kill", "a1", "8000000f"}} {
		missing := r.Try(args...)
		assert.Equal(t, map[string]int{"attach": 125, "kill": 3}[args[0]], missing.Code, args)
		assert.Contains(t, missing.Stderr, "no such process")
	}
}

func TestTheLatestOutputAndTheResultOfABuildAreKept(t *testing.T) {
	r := parallel(t)
	withActor(r)
	build := detached(r, "a1", "seq 600000; exit 2")
	r.Eventually("the build has ended", func() bool { return processesOf(t, r, "a1")[0].State == "Exited" })
	inShell(r, "a1", "(while echo chatter; do sleep 0.05; done; touch /killed) &")
	for range 70 {
		r.Must("exec", "a1", "--", "true")
	}
	kept := r.Try("attach", "a1", build)
	assert.Equal(t, 2, kept.Code)
	assert.True(t, strings.HasSuffix(kept.Stdout, "\n599999\n600000\n"))
	assert.InDelta(t, 1<<20, len(kept.Stdout), 100<<10)
	assert.Contains(t, kept.Stderr, "no longer kept")
	assert.Len(t, processesOf(t, r, "a1"), 1, "commands whose callers saw them end are not listed")
	assert.Contains(t, inShell(r, "a1", "test ! -e /killed && ps"), "echo chatter", "a child may go on writing after its command is forgotten")
}

func TestKillAndTimeOutEndWhatAProcessHasStarted(t *testing.T) {
	r := parallel(t)
	withActor(r)
	id := detached(r, "a1", `trap "echo usr1" USR1; (trap "" USR1; exec sleep 8888) & echo armed; while :; do wait; done`)
	follower, leaver := r.Start("attach", "a1", id), r.Start("attach", "a1", id)
	leaver.AwaitOutput("armed")
	leaver.Stop(interrupt)
	r.Must("kill", "a1", id, "-s", "usr1")
	follower.AwaitOutput("usr1")
	r.Must("kill", "a1", id)
	assert.Equal(t, 128+15, follower.Wait().Code)
	r.Must("kill", "a1", id, "-s", "9")
	assert.Contains(t, r.Try("kill", "a1", id, "-s", "nonesuch").Stderr, "not a signal")

	timedOut := r.Try("exec", "--timeout", "1s", "a1", "--", "sh", "-c", `trap "" TERM; echo begun; sleep 8888 & sleep 8888`)
	assert.Equal(t, rig.Result{Stdout: "begun\n", Stderr: "sluice: the command has reached its time-out, and was ended\n", Code: 124}, timedOut)
	assert.Equal(t, 124, r.Try("attach", "a1", detached(r, "a1", "sleep 8888", "--timeout", "100ms")).Code)
	assert.Equal(t, "TimedOut", processesOf(t, r, "a1")[1].State)
	assert.Equal(t, 5, r.Try("exec", "--timeout", "1h", "a1", "--", "sh", "-c", "exit 5").Code)
	wrapper := detached(r, "a1", "sleep 8888 >/dev/null 2>&1 &")
	r.Must("attach", "a1", wrapper)
	r.Must("kill", "a1", wrapper)
	// With job control, each job is a process group of its own.
	assert.Equal(t, 124, r.Try("attach", "a1", detached(r, "a1", "set -m; sleep 8888; :", "-t", "--timeout", "500ms")).Code)
	shell := r.Start("exec", "-t", "a1", "--", "sh", "-c", `set -m; sh -c 'trap "" HUP; echo immune; exec sleep 9999' & sh -c 'echo job; exec sleep 8888'; :`)
	shell.AwaitOutput("immune")
	shell.AwaitOutput("job")
	shell.Stop(syscall.SIGKILL)
	r.Eventually("no child is left", func() bool { return !strings.Contains(r.Must("exec", "a1", "--", "ps"), "sleep 8888") })
	assert.Contains(t, r.Must("exec", "a1", "--", "ps"), "sleep 9999", "a job that ignores a hang-up outlives its terminal")

	assert.Equal(t, rig.Result{}, r.Try("attach", "a1", detached(r, "a1", "cat")), "a process in the background has no input")
	fed := r.Command("attach", "-i", "a1", detached(r, "a1", "cat", "-i"))
	fed.Stdin = strings.NewReader("later")
	assert.Equal(t, rig.Result{Stdout: "later"}, r.Launch(fed).Wait())
}

func TestInputEndsOnATerminalAndHasOneWriter(t *testing.T) {
	r := parallel(t)
	withActor(r)
	feed := func(input string, args ...string) rig.Result {
		command := r.Command(args...)
		command.Stdin = strings.NewReader(input)
		return r.Launch(command).Wait()
	}
	for _, input := range []string{"abc", "abc\n"} {
		assert.Zero(t, feed(input, "exec", "-it", "a1", "--", "sh", "-c", "cat >/typed").Code)
		assert.Equal(t, input, inShell(r, "a1", "cat /typed"))
	}
	startSession(t, r, "a1")
	second := feed("more", "attach", "-i", "a1", processesOf(t, r, "a1")[0].ID)
	assert.Equal(t, 125, second.Code)
	assert.Contains(t, second.Stderr, "takes input only from the exec that started it")
}

func TestACopyOfAnActorDoesNotWaitForTheCallersOfTheOriginal(t *testing.T) {
	r := parallel(t)
	withActor(r)
	r.Start("exec", "a1", "--", "sh", "-c", "echo begun; "+untilGo+"; head -c 3000000 /dev/zero; exit 6").AwaitOutput("begun")
	r.Must("fork", "a1", "warm")
	r.Must("checkpoint", "a1", "c1")
	r.Must("suspend", "a1")
	r.Must("fork", "a1", "cold")
	r.Must("resume", "a1")
	r.Eventually("the exec has returned", func() bool { return strings.Count(r.Must("egress", "a1"), " attach ") == 1 })
	r.Must("revert", "a1", "c1")
	for _, name := range []string{"warm", "cold", "a1"} {
		inShell(r, name, "touch /go")
		r.Eventually("the process in "+name+" has ended", func() bool { return processesOf(t, r, name)[0].State == "Exited" })
	}
}

func TestAnAttachedExecLosesAndRepeatsNothing(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	const part = 3 << 20
	interruptions := []func(){
		func() { d.Stop(syscall.SIGKILL); d = r.Serve() },
		func() { d.Stop(syscall.SIGTERM); d = r.Serve() },
		func() { d.Stop(syscall.SIGUSR1); d = r.Serve() },
		func() { r.Must("fork", "a1", "a2") },
		func() {
			r.Must("suspend", "a1")
			r.Must("get", "actors")
			assert.Equal(t, "Suspended", r.Status("actor/a1").Phase, "an exec that waits does not wake its actor")
			r.Must("resume", "a1")
		},
	}
	data := randomBytes(part * (len(interruptions) + 1))
	command := r.Command("exec", "-i", "a1", "--", "sh", "-c", "cat; exit 9")
	output, stdout := io.Pipe()
	command.Stdin, command.Stdout = strings.NewReader(data), stdout
	client := r.Launch(command)

	// Since nobody reads meanwhile, each interruption finds every buffer full in both directions.
	got := make([]byte, len(data))
	for i := range len(interruptions) + 1 {
		_, err := io.ReadFull(output, got[i*part:][:part])
		require.NoError(t, err)
		if i < len(interruptions) {
			interruptions[i]()
		}
	}
	assert.Equal(t, 9, client.Wait().Code, client.Output())
	assert.True(t, string(got) == data)

	session, _ := startSession(t, r, "a1")
	r.Must("restart", "a1")
	assert.Equal(t, rig.Result{Stdout: "attached\n", Stderr: "sluice: the actor ended while \"cat\" ran\n", Code: 125}, session.Wait())
}

func TestAnExecThatRacesASuspendRunsOnce(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Apply(rig.Template("coder", "", "idleTimeout: 100ms"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	const rounds = 30
	var want strings.Builder
	for i := range rounds {
		// The pauses spread the calls over the moments at which the actor is found idle and saved.
		time.Sleep(time.Duration(80+i*10) * time.Millisecond)
		var suspend sync.WaitGroup
		if i%3 == 0 {
			suspend.Go(func() { r.Try("suspend", "a1") })
		}
		id := detached(r, "a1", fmt.Sprintf("echo %d >>/runs", i))
		suspend.Wait()
		assert.Equal(t, rig.Result{Stdout: "done\n"}, r.Try("exec", "a1", "--", "sh", "-c", "echo done"))
		r.Must("attach", "a1", id)
		fmt.Fprintln(&want, i)
	}
	assert.Equal(t, want.String(), r.Must("exec", "a1", "--", "cat", "/runs"))
	assert.Greater(t, r.Status("actor/a1").Activations, rounds/6)
}

func TestABusyProcessKeepsItsActorAwakeAndASleepingOneDoesNot(t *testing.T) {
	r := parallel(t)
	r.Serve()
	const spin = "while test ! -e /stop; do :; done"
	limited := strings.Replace(rig.Template("limited", "", "idleTimeout: 1s"), "      args:", "      resources: {cpu: 100m}\n      args:", 1)
	r.Apply(rig.Template("coder", "", "idleTimeout: 1s"), limited, shellTemplateNamed("spinning", "(while sleep 0.01; do :; done &)", "idleTimeout: 1s"))
	start := func(name, template, script string) {
		r.Must("create", name, "--from", "sandboxtemplate/"+template)
		detached(r, name, script)
	}
	start("orphaned", "coder", "setsid sh -c '"+spin+"' &")
	start("limited", "limited", spin)
	awake := map[string]int{}
	for _, name := range []string{"orphaned", "limited"} {
		awake[name] = r.Status("actor/" + name).Activations
	}
	start("serving", "coder", "exec /workload -port 3000")
	start("own-work", "spinning", "sleep 8888")
	for range 2 {
		for _, name := range []string{"serving", "own-work"} {
			assert.Equal(t, "Running", processesOf(t, r, name)[0].State)
			r.Eventually(name+" is suspended", func() bool { return r.Status("actor/"+name).Phase == "Suspended" })
		}
	}
	for name, activations := range awake {
		status := r.Status("actor/" + name)
		assert.Equal(t, "Running", status.Phase, name)
		assert.Equal(t, activations, status.Activations, name)
		inShell(r, name, "touch /stop")
		r.Eventually(name+" is suspended", func() bool { return r.Status("actor/"+name).Phase == "Suspended" })
	}
}

func TestCallsIntoAnActorAreAuditedAndItsUseIsCounted(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	r.Env = []string{"SUDO_USER=alice"}
	r.Must("exec", "-e", "TOKEN=hunter2", "-u", "7", "a1", "--", "echo", "two words", "\x1b[2J")
	r.Env = []string{"SUDO_USER="}
	r.Try("exec", "a1", "--", "nonesuch")
	for range 2 {
		r.Must("cp", r.File("in", randomBytes(4<<20)), "a1:/tmp/in")
	}
	r.Must("cp", "a1:/tmp/in", t.TempDir())
	r.Try("cp", "-u", "nobody-here", "a1:/tmp/in", t.TempDir())
	r.Try("cp", "a1:/absent", t.TempDir())
	d.Stop(syscall.SIGKILL)
	d = r.Serve()
	var calls []string
	for line := range strings.Lines(r.Must("egress", "a1", "-o", "json")) {
		var c audit.Record
		require.NoError(t, json.Unmarshal([]byte(line), &c))
		calls = append(calls, strings.Join([]string{string(c.Protocol), string(c.Verdict), c.Requester, c.User, c.Command, c.Path}, "|"))
		assert.NotContains(t, line, "hunter2")
	}
	assert.Equal(t, []string{
		`exec|allowed|alice as root|7|echo "two words" "\x1b[2J"|`, "exec|failed|root||nonesuch|",
		"cp|allowed|root||write|/tmp/in", "cp|allowed|root||write|/tmp/in", "cp|allowed|root||read|/tmp/in",
		"cp|failed|root|nobody-here|read|/tmp/in", "cp|allowed|root||read|/absent", "cp|failed|root||read|/absent",
	}, calls)

	type used struct{ CPUSeconds, RunningSeconds, StoredBytes float64 }
	usage := func() used {
		var report struct{ Actors []used }
		require.NoError(t, json.Unmarshal([]byte(r.Must("usage", "-o", "json")), &report))
		return report.Actors[0]
	}
	last := usage()
	assert.Greater(t, last.StoredBytes, float64(4<<20))
	for name, change := range map[string]func(){
		"suspend": func() { r.Must("suspend", "a1") },
		"restart": func() { r.Must("restart", "a1") },
		"exit":    func() { _, _, _ = d.Send("a1", "/exit"); r.AwaitReason("actor/a1", "ContainerExited") },
		"daemon":  func() { d.Stop(syscall.SIGKILL); d = r.Serve() },
	} {
		r.Must("resume", "a1")
		begun := time.Now()
		before := usage()
		// The shell stops at its limit of one second of processor time.
		r.Try("exec", "a1", "--", "sh", "-c", "ulimit -t 1; while :; do :; done")
		spun := usage()
		change()
		now := usage()
		assert.GreaterOrEqual(t, before.CPUSeconds, last.CPUSeconds, name)
		assert.Greater(t, spun.CPUSeconds, before.CPUSeconds+0.1, name)
		assert.GreaterOrEqual(t, now.CPUSeconds, spun.CPUSeconds, name)
		assert.GreaterOrEqual(t, now.RunningSeconds, before.RunningSeconds+1, name)
		assert.LessOrEqual(t, now.RunningSeconds, before.RunningSeconds+time.Since(begun).Seconds(), "%s: nothing counts twice", name)
		assert.Greater(t, now.StoredBytes, float64(4<<20), name)
		last = now
	}
	r.Must("resume", "a1")
	r.Must("suspend", "a1")
	asleep := usage()
	d.Stop(syscall.SIGTERM)
	r.Serve()
	assert.Equal(t, asleep, usage())
}
