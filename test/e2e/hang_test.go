package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// impatient is short enough to wait for ten times over. Only the calls that are meant to hang, and quick ones, run under it.
var impatient = []string{"--runsc-timeout", "3s"}

// hangs makes a runsc that hangs, in a child, the next time that it is called for a verb.
type hangs struct {
	s   *scene
	dir string
}

func newHangs(s *scene) hangs {
	h := hangs{s, s.t.TempDir()}
	s.flags = faultyRunsc(s.t, `for word; do
		if [[ $word != *[/=]* && -e `+h.dir+`/$word ]]; then sleep 999 & echo $! > `+h.dir+`/$word.pid; rm `+h.dir+`/$word; wait; fi
	done`)
	return h
}

func (h hangs) set(verbs ...string) {
	for _, verb := range verbs {
		require.NoError(h.s.t, os.WriteFile(filepath.Join(h.dir, verb), nil, 0o600))
	}
}

// awaitHang returns the hanging process.
func (h hangs) awaitHang(verb string) (pid string) {
	h.s.Eventually("runsc "+verb+" hangs", func() bool {
		text, _ := os.ReadFile(filepath.Join(h.dir, verb+".pid"))
		pid = strings.TrimSpace(string(text))
		return pid != ""
	})
	return pid
}

func (h hangs) awaitKill(verb string) {
	pid := h.awaitHang(verb)
	h.s.Eventually("runsc "+verb+" is killed, with its child", func() bool {
		args, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		return len(args) == 0
	})
}

// restart replaces the daemon with one that has these flags too.
func (s *scene) restart(flags ...string) {
	s.d.Stop(syscall.SIGTERM)
	s.api.Close()
	s.d = s.Serve(slices.Concat(s.flags, flags)...)
}

// meanwhile starts an operation, and returns what waits for its error.
func (s *scene) meanwhile(operation func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- operation() }()
	return func() error { return receive(s.t, done, "an operation that met a hang") }
}

func TestACallOfRunscThatHangsIsKilled(t *testing.T) {
	s := newScene(t)
	h := newHangs(s)
	s.begin(rig.Template("coder", ""))
	for _, name := range []string{"saved", "restored"} {
		require.NoError(t, s.create(name, "coder"))
		s.count(name)
	}
	require.NoError(t, s.suspend("restored"))
	s.restart(impatient...)

	h.set("checkpoint", "restore", "run", "create")
	suspend := s.meanwhile(func() error { return s.suspend("saved") })
	resume := s.meanwhile(func() error { return s.resume("restored") })
	h.awaitHang("restore")
	h.awaitHang("checkpoint")
	s.count("a1")
	s.Must("exec", "a1", "--", "true")

	s.Apply(rig.Template("built", ""))
	s.Eventually("the build says why it failed", func() bool {
		return strings.Contains(s.Must("describe", "sandboxtemplate/built"), "killed after hanging for 3s")
	})
	s.Must("delete", "sandboxtemplate/built")
	s.Apply(rig.Template("coder", "", "spares: 1"))
	s.d.AwaitOutput("cannot make a sandbox ahead of time")
	s.Apply(rig.Template("coder", ""))

	assert.ErrorContains(t, suspend(), "still running: checkpoint: runsc was killed after hanging for 30s")
	assert.ErrorContains(t, resume(), "killed after hanging for 30s")
	assert.Equal(t, "RestoreFailed", s.status("restored").Condition("Ready").Reason)
	for _, verb := range []string{"checkpoint", "restore", "run", "create"} {
		h.awaitKill(verb)
	}
	s.count("saved")
	s.AwaitNoOrphans(s.d)

	s.restart()
	require.NoError(t, s.resume("restored"))
	s.count("restored")
	s.assertWhole()
}

// createWithSentry creates an actor, and returns gVisor's process for it.
func (s *scene) createWithSentry(name string) int {
	s.AwaitNoOrphans(s.d)
	before := s.Processes("runsc-sandbox")
	require.NoError(s.t, s.create(name, "coder"))
	s.count(name)
	added := slices.DeleteFunc(s.Processes("runsc-sandbox"), func(pid int) bool { return slices.Contains(before, pid) })
	require.Len(s.t, added, 1)
	return added[0]
}

func TestASandboxThatHangsIsKilledAndHoldsUpNoOther(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	var sentries []int
	for _, name := range []string{"suspended", "forked", "deleted"} {
		sentries = append(sentries, s.createWithSentry(name))
	}
	s.d.Stop(syscall.SIGKILL)
	for _, sentry := range sentries {
		require.NoError(t, syscall.Kill(sentry, syscall.SIGSTOP))
	}
	s.d = s.Serve(impatient...)
	s.api.Close()

	suspend := s.meanwhile(func() error { return s.suspend("suspended") })
	fork := s.meanwhile(func() error {
		_, err := s.api.Fork(s.ctx(), "default", "forked", "child", nil)
		return err
	})
	s.count("a1")
	assert.Contains(t, s.Try("exec", "deleted", "--", "true").Stderr, "init does not answer")
	s.Apply(rig.Policy("api", s.origin.URL), rig.Template("coder", "", usesAPI))
	_, allowed := s.d.Fetch("a1", s.origin.URL)
	assert.True(t, allowed)
	require.NoError(t, s.remove("deleted"))

	assert.ErrorContains(t, suspend(), "gVisor did not answer Pause within 3s")
	assert.NoError(t, fork(), "it is the fork of a failed actor")
	for _, name := range []string{"suspended", "forked"} {
		ready := s.awaitPhase(name, "Failed").Condition("Ready")
		assert.Equal(t, "SandboxFailed", ready.Reason)
		assert.Contains(t, ready.Message, "the sandbox was killed, since it hung")
	}
	s.assertWhole()

	// A spare that hangs fails its claimant, who can try again.
	s.restart("--runsc-timeout", "5s")
	own := s.Processes("runsc-sandbox")
	s.Apply(rig.Template("coder", "", "spares: 1"))
	awaitSpares(s.Rig, s.d, 1)
	for _, pid := range s.Processes("runsc-sandbox") {
		if !slices.Contains(own, pid) {
			require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		}
	}
	assert.ErrorContains(t, s.create("claimant", "coder"), "gVisor did not answer Resume within 5s")
	s.restart()
	require.NoError(t, s.resume("claimant"))
	s.count("claimant")
}

func TestABuildThatIsAdoptedButNoLongerWantedIsEnded(t *testing.T) {
	s := newScene(t)
	// The build's checkpoint hangs, so its sandbox is still there when the template changes back and the daemon dies.
	h := newHangs(s)
	s.begin(rig.Template("coder", ""))
	h.set("checkpoint")
	s.Apply(rig.Template("coder", "-retry"))
	pid, _ := strconv.Atoi(h.awaitHang("checkpoint"))
	s.Apply(rig.Template("coder", ""))
	s.Await("sandboxtemplate/coder", "Ready")
	s.d.Stop(syscall.SIGKILL)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	s.serve()
	s.assertWhole()
}
