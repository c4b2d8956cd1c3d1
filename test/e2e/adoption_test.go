package e2e_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// unread is how many bytes the first containers have written that no daemon has read.
func (s *scene) unread() (total int) {
	streams, _ := filepath.Glob(filepath.Join(s.StateDir, "sandboxes", "*", "run", "output-0.out"))
	for _, stream := range streams {
		fd, err := unix.Open(stream, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		require.NoError(s.t, err)
		waiting, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		require.NoError(s.t, err)
		require.NoError(s.t, unix.Close(fd))
		total += waiting
	}
	return total
}

// awaitTicks waits, while no daemon runs, until the origin has been tried at least so many more times.
func (s *scene) awaitTicks(count int) {
	s.t.Helper()
	goal := s.unread() + (count+1)*len("tick 1000\n")
	s.Eventually("the workload has tried again", func() bool { return s.unread() >= goal })
}

func TestAnActorRunsOnSealedWhileNoDaemonDoes(t *testing.T) {
	s := newScene(t)
	gone := make(chan struct{}, 1)
	stream := s.HTTPS("stream.test", dripping(gone))
	s.begin(rig.Policy("stream", stream.URL), rig.Template("coder", "", "egressPolicyRefs: [{name: api}, {name: stream}]"))
	s.tick("a1")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		s.d.Get("a1", "/hold?url="+url.QueryEscape(stream.URL))
		require.Equal(t, 1, s.d.State("a1", "/").Held)
		if result := s.d.Stop(signal); signal == syscall.SIGTERM {
			assert.Zero(t, result.Code)
		}
		receive(t, gone, "the open connection to end at the origin")
		s.awaitTicks(1)
		before := s.hits.Load()
		s.awaitTicks(5)
		assert.Equal(t, before, s.hits.Load(), "requests that left while no daemon ran")

		s.serve()
		s.Eventually("egress is open again", func() bool { return s.hits.Load() > before })
		s.Eventually("the workload knows that its connection ended", func() bool { return s.d.State("a1", "/").Held == 0 })
		s.assertWhole()
	}
	assert.Equal(t, 1, s.status("a1").Activations)

	ticks := strings.Split(strings.TrimSpace(s.Must("logs", "a1")), "\n")
	require.Greater(t, len(ticks), 12)
	// A kill can come between the daemon's reading of a line and its storing it, once.
	skipped := 0
	for i, line := range ticks {
		if skipped == 0 && line != fmt.Sprint("tick ", i+1) {
			skipped++
		}
		require.Equal(t, fmt.Sprint("tick ", i+1+skipped), line)
	}

	before, sandboxes := s.hits.Load(), s.Processes("runsc-sandbox")
	second := s.Try("serve", "--ingress", "127.0.0.1:0")
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "another")
	assert.Equal(t, sandboxes, s.Processes("runsc-sandbox"))
	s.Eventually("egress is still open", func() bool { return s.hits.Load() > before+2 })
	s.assertWhole()
}

// pair is a template whose second container does as /tmp/order says.
func pair(name string, spec ...string) string {
	side := fmt.Sprintf(`    - {name: side, image: %q, command: [sh, -c, "while :; do if [ -s /tmp/order ]; then mv /tmp/order /tmp/now; sh /tmp/now || exit; fi; sleep 0.1; done"]}`, rig.Image())
	return strings.Replace(rig.Template(name, "", spec...), "path: /restored}}\n", "path: /restored}}\n"+side+"\n", 1)
}

func TestAnAdoptedActorLacksNothing(t *testing.T) {
	s := newScene(t)
	git := gitserver.Start(t, gitserver.Options{Options: s.TLS("git.test")})
	commit := git.Commit(t, "skills.git", ociimage.File{Name: "SKILL.md", Content: "skill"})
	s.begin(pair("coder", fmt.Sprintf("artifacts: [{mountPath: /skills, git: {url: %q, commit: %q}}]", git.RepoURL("skills.git"), commit)))
	s.Must("create", "a2", "--from", "sandboxtemplate/coder", "--param", "task=review")
	require.NoError(t, s.create("a3", "coder"))
	s.Must("exec", "a2", "--", "sh", "-c", "sleep 999 &")
	s.d.Stop(syscall.SIGKILL)
	s.serve()

	assert.Equal(t, 7, s.Try("exec", "a1", "-c", "side", "--", "sh", "-c", "exit 7").Code)
	s.Must("cp", s.File("in", "copied"), "a1:/tmp/in")
	out := filepath.Join(t.TempDir(), "out")
	s.Must("cp", "a1:/tmp/in", out)
	assert.Equal(t, "copied", readFile(t, out))
	s.Must("exec", "a1", "-c", "side", "--", "sh", "-c", "echo echo from the side > /tmp/order")
	s.Eventually("the second container's output arrives", func() bool { return strings.Contains(s.Must("logs", "a1"), "from the side") })

	_, execProcesses, err := s.api.Suspend(s.ctx(), "default", "a2")
	require.NoError(t, err)
	assert.Zero(t, execProcesses)
	assert.Contains(t, s.Must("exec", "a2", "--", "ps"), "sleep 999")
	assert.Equal(t, "skillreview", inShell(s.Rig, "a2", "cat /skills/SKILL.md /run/sluice/params/task"))
	s.assertWhole()

	_, _, _ = s.d.Send("a1", "/exit?code=42") // No answer comes.
	assert.Contains(t, s.awaitPhase("a1", "Failed").Condition("Ready").Message, `container "app" exited with code 42`)
	s.Try("exec", "a3", "-c", "side", "--", "sh", "-c", "echo exit 43 > /tmp/order")
	assert.Contains(t, s.awaitPhase("a3", "Failed").Condition("Ready").Message, `container "side" exited with code 43`)
	s.AwaitNoOrphans(s.d)
}

func TestAnAdoptedActorGoesIdle(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", "idleTimeout: 2s"))
	s.d.Stop(syscall.SIGKILL)
	s.serve()
	assert.Equal(t, "Idle", s.awaitPhase("a1", "Suspended").Condition("Suspended").Reason)

	// Nobody asked for this suspend, so the next daemon may let the actor run on, but must not leave it paused.
	s.trap.Set(crash.Published)
	s.count("a1")
	s.trap.AwaitKill(s.d.Process)
	s.serve()
	s.assertWhole()
}

func TestAnExitWhileNoDaemonRunsIsReported(t *testing.T) {
	s := newScene(t).begin(pair("coder"), shellTemplateNamed("root", `(until [ -s /run/sluice/params/go ]; do sleep 0.05; done; kill -9 $$) & :`))
	s.Must("create", "root", "--from", "sandboxtemplate/root", "--param", "go=")
	s.Must("create", "side", "--from", "sandboxtemplate/coder", "--param", "go=")
	s.Must("exec", "side", "-c", "side", "--", "sh", "-c",
		`echo 'until grep -q . /run/sluice/params/go; do sleep 0.05; done; exit 5' > /tmp/order`)
	s.d.Stop(syscall.SIGKILL)
	params, _ := filepath.Glob(filepath.Join(s.StateDir, "sandboxes", "*", "run", "guest", "params", "go"))
	require.Len(t, params, 2)
	for _, param := range params {
		require.NoError(t, os.WriteFile(param, []byte("now"), 0o644))
	}

	s.serve()
	assert.Contains(t, s.awaitPhase("root", "Failed").Condition("Ready").Message, "exited with code 137")
	assert.Contains(t, s.awaitPhase("side", "Failed").Condition("Ready").Message, `container "side" exited with code 5`)
	s.assertWhole()
}

func shellTemplateNamed(name, script string, spec ...string) string {
	return strings.Replace(shellTemplate(script, spec...), "{name: coder}", "{name: "+name+"}", 1)
}

func TestAfterARebootActorsComeBackFromTheirLastSnapshotsAndSaySo(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", usesAPI))
	require.NoError(t, s.suspend("a1"))
	s.d.State("a1", "/count")
	for _, name := range []string{"fresh", "asleep", "halfway"} {
		require.NoError(t, s.create(name, "coder"))
	}
	s.d.State("fresh", "/count")
	s.count("asleep")
	require.NoError(t, s.suspend("asleep"))
	s.killAt(crash.Checkpointed, func() error { return s.suspend("halfway") })
	s.Reboot()

	s.flags = []string{"--suspend-on-exit"}
	s.serve()
	for name, from := range map[string]string{"a1": "its last snapshot", "fresh": "the golden snapshot"} {
		s.count(name)
		lost := s.status(name).Condition("WorkerLost")
		assert.Equal(t, "RolledBack", lost.Reason)
		assert.Contains(t, lost.Message, "as after a reboot: the actor resumes from "+from)
		assert.Regexp(t, `(?s)Conditions:.*WorkerLost=True.*`+from+`.*Events:.*Warning +WorkerLost.*`+from, s.Must("describe", "actor/"+name))
	}
	_, allowed := s.d.Fetch("a1", s.origin.URL)
	assert.True(t, allowed)
	assert.Contains(t, s.awaitPhase("halfway", "Failed").Condition("Ready").Message, "reboot", "a suspend that kept nothing is not called done")
	s.AwaitNoOrphans(s.d)

	// A planned reboot loses nothing.
	s.count("asleep")
	require.Zero(t, s.d.Stop(syscall.SIGTERM).Code)
	s.Reboot()
	s.serve()
	s.awaitPhase("asleep", "Running")
	assert.Empty(t, s.status("asleep").Condition("WorkerLost").Message)
	for _, name := range []string{"a1", "fresh", "asleep"} {
		s.count(name)
	}
}
