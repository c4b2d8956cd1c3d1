package e2e_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// sandboxOf returns the directory of the sandbox of an actor or a job.
func (s *scene) sandboxOf(name string) string {
	s.t.Helper()
	records, _ := filepath.Glob(filepath.Join(s.StateDir, "sandboxes", "*", "run", "actor.json"))
	for _, record := range records {
		if text, _ := os.ReadFile(record); bytes.Contains(text, []byte(`"name":"`+name+`","namespace"`)) {
			return filepath.Dir(filepath.Dir(record))
		}
	}
	require.FailNow(s.t, "no sandbox has a record of "+name)
	return ""
}

// damage breaks something in a sandbox's directory, and returns what mends it.
type damage func(t *testing.T, dir string) (mend func())

// rewritten changes the file that a pattern matches. A nil result removes it.
func rewritten(pattern string, change func([]byte) []byte) damage {
	return func(t *testing.T, dir string) func() {
		files, _ := filepath.Glob(filepath.Join(dir, pattern))
		require.Len(t, files, 1)
		whole := []byte(readFile(t, files[0]))
		if changed := change(whole); changed == nil {
			require.NoError(t, os.Remove(files[0]))
		} else {
			require.NotEqual(t, whole, changed)
			require.NoError(t, os.WriteFile(files[0], changed, 0o600))
		}
		return func() { require.NoError(t, os.WriteFile(files[0], whole, 0o600)) }
	}
}

func halved(text []byte) []byte { return text[:len(text)/2] }

func removed([]byte) []byte { return nil }

// truncatedByAnEarlierRelease leaves no tenant file, which an adoption makes.
func truncatedByAnEarlierRelease(t *testing.T, dir string) func() {
	rewritten("tenant.json", removed)(t, dir)
	return rewritten(actorRecord, halved)(t, dir)
}

func replaced(pattern, with string) func([]byte) []byte {
	return func(text []byte) []byte { return regexp.MustCompile(pattern).ReplaceAll(text, []byte(with)) }
}

// unmounted keeps a copy of the mount aside, to put it back.
func unmounted(name string) damage {
	return func(t *testing.T, dir string) func() {
		mount, aside := filepath.Join(dir, name), filepath.Join(t.TempDir(), "aside")
		if info, _ := os.Stat(mount); info.IsDir() {
			require.NoError(t, os.Mkdir(aside, 0o700))
		} else {
			require.NoError(t, os.WriteFile(aside, nil, 0o600))
		}
		require.NoError(t, syscall.Mount(mount, aside, "", syscall.MS_BIND|syscall.MS_REC, ""))
		t.Cleanup(func() { _ = syscall.Unmount(aside, syscall.MNT_DETACH) }) // It is gone if it was put back.
		require.NoError(t, syscall.Mount("", aside, "", syscall.MS_PRIVATE|syscall.MS_REC, ""))
		require.NoError(t, syscall.Unmount(mount, syscall.MNT_DETACH))
		return func() {
			require.NoError(t, syscall.Mount(aside, mount, "", syscall.MS_BIND|syscall.MS_REC, ""))
			require.NoError(t, syscall.Unmount(aside, syscall.MNT_DETACH))
		}
	}
}

func badArtifactHold(t *testing.T, dir string) func() {
	hold := filepath.Join(dir, "artifacts.hold")
	require.NoError(t, os.WriteFile(hold, []byte("?"), 0o600))
	return func() { require.NoError(t, os.Remove(hold)) }
}

const actorRecord = "run/actor.json"

// damages are by the name of the actor that suffers each.
var damages = map[string]struct {
	apply damage
	cause string
}{
	"truncated": {rewritten(actorRecord, halved), "unexpected end of JSON input"},
	"hollow":    {rewritten(actorRecord, replaced(`"containers":.*`, `"containers":[{}]}`)), "lacks its containers"},
	"misnamed":  {rewritten(actorRecord, replaced(`"id":"actor-`, `"id":"other-`)), "names another actor"},
	"earlier":   {truncatedByAnEarlierRelease, "unexpected end of JSON input"},
	"removed":   {rewritten(actorRecord, removed), "actor.json: no such file"},
	"newer":     {rewritten(actorRecord, replaced(`^{"version":\d+`, `{"version":99`)), "format version 99"},
	"state":     {rewritten("run/runsc/*.state", halved), "read runsc's state"},
	"mount":     {unmounted("run"), "is not mounted"},
	"namespace": {unmounted("run/outer.netns"), "open the gateway's listeners"},
	"artifacts": {badArtifactHold, "which artifacts are held"},
}

func (s *scene) awaitNotAdopted(object, cause string) {
	s.t.Helper()
	message := s.AwaitReason(object, "NotAdopted").Condition("Ready").Message
	assert.Contains(s.t, message, cause)
	assert.Contains(s.t, message, "start Sluice again", "the remedy")
}

func TestSandboxesThatCannotBeAdoptedAreKeptUntilMendedOrDeleted(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", usesAPI))
	dirs := map[string]string{}
	for name := range damages {
		require.NoError(t, s.create(name, "coder"))
		s.count(name)
		dirs[name] = s.sandboxOf(name)
	}
	serveDamaged := func() (mends []func()) {
		s.d.Stop(syscall.SIGKILL)
		for name, damage := range damages {
			mends = append(mends, damage.apply(t, dirs[name]))
		}
		s.serve()
		for name, damage := range damages {
			s.awaitNotAdopted("actor/"+name, damage.cause)
		}
		s.count("a1")
		return mends
	}
	s.tick("namespace")
	s.tick("state")
	mends := serveDamaged()

	before := s.hits.Load()
	s.awaitTicks(20)
	assert.Equal(t, before, s.hits.Load(), "requests that left a sandbox which was not adopted")
	assert.ErrorContains(t, s.resume("truncated"), "could not be adopted")
	assert.ErrorContains(t, s.suspend("truncated"), "could not be adopted")
	_, forkErr := s.api.Fork(s.ctx(), "default", "truncated", "child", nil)
	assert.ErrorContains(t, forkErr, "could not be adopted")
	assert.Contains(t, s.Try("exec", "truncated", "--", "true").Stderr, "could not be adopted")
	_, answer := s.d.Get("truncated", "/count")
	assert.Contains(t, answer, "NotAdopted")
	assert.Len(t, s.Processes("runsc-sandbox"), len(damages)+1, "no sandbox was ended, and no second copy started")
	// A change of policy does not wait for them.
	s.Apply(rig.Policy("api", s.origin.URL, "https://other.test"))

	// A daemon that suspends its actors as it stops leaves these alone.
	require.Zero(t, s.d.Stop(interrupt).Code)
	for _, mend := range mends {
		mend()
	}
	s.serve()
	for name := range damages {
		s.AwaitReason("actor/"+name, "Ready")
		s.count(name)
		assert.Equal(t, 1, s.status(name).Activations)
	}
	s.Eventually("egress is open again", func() bool { return s.hits.Load() > before })

	serveDamaged()
	for name := range damages {
		require.NoError(t, s.remove(name))
	}
	s.assertWhole()
}

func TestASandboxThatHangsAtItsAdoptionIsKept(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	sentry := s.createWithSentry("hung")
	s.killAt(crash.Paused, func() error { return s.suspend("hung") })
	require.NoError(t, syscall.Kill(sentry, syscall.SIGSTOP))
	s.flags = impatient
	s.serve()
	s.count("a1")
	s.awaitNotAdopted("actor/hung", "gVisor did not answer")

	require.NoError(t, syscall.Kill(sentry, syscall.SIGCONT))
	s.restart()
	s.awaitPhase("hung", "Suspended")
	s.count("hung")
	s.assertWhole()
}

func TestNoActorIsRolledBackWhileASandboxOfUnknownOwnerIsKept(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	require.NoError(t, s.suspend("a1"))
	s.d.State("a1", "/count")
	dir := s.sandboxOf("a1")
	s.d.Stop(syscall.SIGKILL)
	require.NoError(t, os.Truncate(filepath.Join(dir, actorRecord), 0))
	rewritten("tenant.json", halved)(t, dir)
	s.serve()
	s.awaitNotAdopted("actor/a1", "may be this actor's")
	assert.Len(t, s.Processes("runsc-sandbox"), 1)

	discard := filepath.Join(dir, "discard")
	assert.Contains(t, s.status("a1").Condition("Ready").Message, discard)
	require.NoError(t, os.WriteFile(discard, nil, 0o600))
	s.restart()
	s.AwaitReason("actor/a1", "Ready")
	s.count("a1")
	assert.Equal(t, "RolledBack", s.status("a1").Condition("WorkerLost").Reason)
	s.AwaitNoOrphans(s.d)
}

func TestOfTwoSandboxesWithOneIDTheEarlierIsKept(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	require.NoError(t, s.create("later", "coder"))
	s.count("later")
	earlier, later := s.sandboxOf("a1"), s.sandboxOf("later")
	s.d.Stop(syscall.SIGKILL)
	var mends []func()
	for _, file := range []string{actorRecord, "tenant.json"} {
		mends = append(mends, rewritten(file, func([]byte) []byte { return []byte(readFile(t, filepath.Join(later, file))) })(t, earlier))
	}
	s.serve()
	s.count("later")
	s.awaitNotAdopted("actor/a1", "has a later sandbox")
	for _, mend := range mends {
		mend()
	}
	s.restart()
	s.AwaitReason("actor/a1", "Ready")
	s.assertWhole()
}

func TestAJobThatCannotBeAdoptedGoesOnOnceMended(t *testing.T) {
	s := newScene(t)
	s.serve()
	s.Apply(rig.Job("long", rig.Image(), "/workload"))
	s.AwaitReason("agentsandbox/long", "Ready")
	dir := s.sandboxOf("long")
	s.d.Stop(syscall.SIGKILL)
	mend := rewritten(actorRecord, halved)(t, dir)
	s.serve()
	s.awaitNotAdopted("agentsandbox/long", "unexpected end of JSON input")

	mend()
	s.restart()
	assert.Equal(t, "Running", s.AwaitReason("agentsandbox/long", "Ready").Phase)
	s.Must("delete", "--wait", "agentsandbox/long")
}

func TestADamagedSpareIsDestroyed(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", "spares: 1"))
	awaitSpares(s.Rig, s.d, 1)
	own := s.sandboxOf("a1")
	s.d.Stop(syscall.SIGKILL)
	states, _ := filepath.Glob(filepath.Join(s.StateDir, "sandboxes", "*", "run", "runsc", "*.state"))
	require.Greater(t, len(states), 1)
	for _, state := range states {
		if dir := filepath.Join(state, "..", "..", ".."); dir != own {
			require.NoError(t, os.Truncate(state, 10))
			badArtifactHold(t, dir)
		}
	}
	s.serve()
	s.assertWhole()
}
