package e2e_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// probedTemplate is the template coder with these probes. Its server is not PID 1, so that a signal can stop it.
func probedTemplate(readyz, afterRestore string, spec ...string) string {
	return strings.NewReplacer(
		"{httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 60}", readyz,
		"{httpGet: {port: 8080, path: /restored}}", afterRestore,
	).Replace(shellTemplate("/workload & wait; exit", append(spec, "port: 8080")...))
}

// awaitUnready waits until a running actor's Ready condition is false with a message that has this text.
func (s *scene) awaitUnready(name, text string) (ready metav1.Condition) {
	s.t.Helper()
	s.Eventually(name+" says "+text, func() bool {
		ready = s.awaitPhase(name, "Running").Condition("Ready")
		require.Equal(s.t, metav1.ConditionFalse, ready.Status)
		return strings.Contains(ready.Message, text)
	})
	return ready
}

func TestAnActorThatResumesBusyKeepsItsWorkWithinReach(t *testing.T) {
	// No step can wait out this time-out and pass.
	s := newScene(t).begin(probedTemplate(
		`{exec: {command: [sh, -c, "! cat /busy 2>&- && wget -qO- localhost:8080/readyz"]}, timeoutSeconds: 600}`,
		`{exec: {command: [sh, -c, "echo called >> /hook"]}}`, "idleTimeout: 10m"))
	inShell(s.Rig, "a1", "echo compiling > /busy")
	s.Must("suspend", "a1")

	resumed := s.Try("resume", "a1")
	require.Zero(t, resumed.Code, resumed.Stderr)
	assert.Equal(t, "actor/a1 resumed\n", resumed.Stdout)
	assert.Contains(t, resumed.Stderr, "actor/a1 is running but not ready")
	assert.Equal(t, "Preparing", s.awaitUnready("a1", "compiling").Reason)
	copied := filepath.Join(t.TempDir(), "busy")
	s.Must("cp", "a1:/busy", copied)
	assert.Equal(t, "compiling\n", readFile(t, copied))

	assert.Contains(t, s.Try("fork", "a1", "child").Stderr, "actor/child is running but not ready")
	s.awaitUnready("child", "compiling")
	s.Must("suspend", "child")
	inShell(s.Rig, "child", "rm /busy")
	s.counts["child"] = 1
	s.count("child")

	s.d.Stop(syscall.SIGKILL)
	s.serve()
	assert.Equal(t, "True", string(s.status("child").Condition("Ready").Status))
	answers := make(chan string, 1)
	go func() {
		_, body, _ := s.d.Send("a1", "/count")
		answers <- body
	}()
	inShell(s.Rig, "a1", "echo linking > /busy")
	s.awaitUnready("a1", "linking")
	assert.Empty(t, answers, "a caller reached an actor that was not ready")

	inShell(s.Rig, "a1", "rm /busy")
	assert.Contains(t, receive(t, answers, "the held request's answer"), `"count":2`)
	s.Await("actor/a1", "Ready")
	assert.Equal(t, 2, s.status("a1").Activations)
	assert.Equal(t, "called\ncalled\n", inShell(s.Rig, "a1", "cat /hook"), "once for each restore")
}

func TestAFailedHookIsCalledAgainUntilItPasses(t *testing.T) {
	s := newScene(t).begin(probedTemplate(
		`{httpGet: {port: 8080, path: /readyz}}`, `{exec: {command: [sh, -c, "[ -e /broken ] && { cat /broken; exit 1; }; echo passed >> /hook"]}}`))
	inShell(s.Rig, "a1", "echo no database > /broken")
	require.NoError(t, s.suspend("a1"))
	require.NoError(t, s.resume("a1"))
	ready := s.awaitUnready("a1", "no database")
	assert.Equal(t, "RestoreFailed", ready.Reason)
	assert.Contains(t, ready.Message, "afterRestore")

	s.restart()
	inShell(s.Rig, "a1", "echo still none > /broken")
	s.awaitUnready("a1", "still none")
	inShell(s.Rig, "a1", "rm /broken")
	s.count("a1")
	assert.Equal(t, "passed\npassed\n", inShell(s.Rig, "a1", "cat /hook"))
}

func TestAServerThatDoesNotAnswerOutlivesItsProbesTimeOut(t *testing.T) {
	s := newScene(t).begin(probedTemplate(`{httpGet: {port: 8080, path: /readyz}, timeoutSeconds: 5}`, "null"))
	inShell(s.Rig, "a1", "killall -STOP workload")
	require.NoError(t, s.suspend("a1"))
	require.NoError(t, s.resume("a1"))
	assert.Equal(t, "ReadyzTimeout", s.awaitUnready("a1", "did not pass GET :8080/readyz within 5s").Reason)

	// The daemon's stop is a drain, and takes a snapshot with the probe's connections waiting in it.
	require.Zero(t, s.d.Stop(syscall.SIGUSR1).Code)
	s.serve()
	s.awaitUnready("a1", "GET :8080/readyz")
	inShell(s.Rig, "a1", "killall -CONT workload")
	s.assertWhole()
}

func TestAnActorThatIsNotReadyIdlesOnceItsProbeHasTimedOut(t *testing.T) {
	s := newScene(t).begin(probedTemplate(`{exec: {command: [test, "!", -e, /busy]}, timeoutSeconds: 5}`, "null"))
	inShell(s.Rig, "a1", "touch /busy")
	require.NoError(t, s.suspend("a1"))
	s.Apply(probedTemplate(`{exec: {command: [test, "!", -e, /busy]}, timeoutSeconds: 5}`, "null", "idleTimeout: 1s"))
	require.NoError(t, s.resume("a1"))
	assert.Equal(t, "Idle", s.awaitPhase("a1", "Suspended").Condition("Suspended").Reason)
}

func TestACloneThatNeverBecomesReadyFails(t *testing.T) {
	s := newScene(t)
	s.serve()
	s.Apply(probedTemplate(`{exec: {command: [test, "!", -e, /busy]}, timeoutSeconds: 5}`, `{exec: {command: [touch, /busy]}}`))
	assert.Contains(t, s.Try("create", "a1", "--from", "sandboxtemplate/coder").Stderr, "ReadyzTimeout")
	assert.Equal(t, "Failed", s.status("a1").Phase)
}
