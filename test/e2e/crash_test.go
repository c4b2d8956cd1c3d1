package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

type points = []crash.Point

// The points of each operation, in order. A fork's child then starts as any resumed actor does.
var (
	runPoints     = points{crash.DirectoryMade, crash.Prepared, crash.EgressOpened, crash.Launched, crash.Probed, crash.Destroyed}
	startPoints   = points{crash.StartStored, crash.DirectoryMade, crash.Prepared, crash.EgressOpened, crash.Launched, crash.Probed, crash.Recorded}
	suspendPoints = points{
		crash.SuspendStored, crash.PauseMarked, crash.Paused, crash.Checkpointed, crash.Sealed, crash.Published, crash.RecordRemoved,
		crash.Destroyed, crash.SuspendedStored,
	}
	forkPoints   = points{crash.ForkStored, crash.Checkpointed, crash.Sealed, crash.Published, crash.StartStored, crash.Recorded}
	deletePoints = points{crash.DeleteStored, crash.Destroyed, crash.DeleteFreed}
	buildPoints  = points{
		crash.BuildStored, crash.DirectoryMade, crash.Prepared, crash.EgressOpened, crash.Launched, crash.Probed, crash.Recorded,
		crash.Paused, crash.Checkpointed, crash.Sealed, crash.TestRestored, crash.Published, crash.RecordRemoved,
	}
	checkpointPoints = points{crash.CheckpointStored, crash.CheckpointTaken}
	revertPoints     = points{crash.RequestStored, crash.RequestStopped, crash.FilesSaved, crash.Recorded}
	// An upgrade that fails, and the boot of a failed actor.
	upgradePoints = points{crash.SuspendedStored, crash.FilesKept, crash.RequestUndone}
	bootPoints    = points{crash.MemoryKept, crash.FilesKept}
	failurePoints = points{crash.TornDown}
	policyPoints  = points{crash.PolicyStored, crash.GrantsStored, crash.PolicyInstalled}
	// The first two kills race the resume of a paused sandbox, so its suspend pauses it again for the last.
	adoptionPoints = points{crash.Reopened, crash.Adopted, crash.Paused, crash.Resumed}
	// These are where spares make a difference.
	refillPoints     = points{crash.DirectoryMade, crash.EmptyBooted, crash.Paused}
	spareClaimPoints = points{crash.Prepared, crash.Resumed, crash.Recorded}
	emptyClaimPoints = points{crash.Prepared, crash.Launched, crash.Recorded}
)

func TestEveryCrashPointHasATest(t *testing.T) {
	var declared points
	source := readFile(t, filepath.Join(rig.Repository(), "internal", "crash", "crash.go"))
	for _, match := range regexp.MustCompile(`Point = "(\w+)"`).FindAllStringSubmatch(source, -1) {
		declared = append(declared, crash.Point(match[1]))
	}
	visited := slices.Concat(runPoints, startPoints, suspendPoints, forkPoints, deletePoints, buildPoints, policyPoints,
		checkpointPoints, revertPoints, upgradePoints, bootPoints, failurePoints, adoptionPoints, refillPoints, spareClaimPoints, emptyClaimPoints)
	slices.Sort(visited)
	assert.ElementsMatch(t, declared, slices.Compact(visited))
}

func TestTheNextRunCollectsAKilledOne(t *testing.T) {
	r := parallel(t)
	trap := r.NewTrap()
	for _, point := range runPoints {
		script := "exec sleep 999"
		if point == crash.Destroyed {
			script = "true"
		}
		trap.Set(point)
		trap.AwaitKill(r.Start(shell(script)...))
		left, err := os.ReadDir(filepath.Join(r.StateDir, "runs"))
		require.NoError(t, err)
		assert.Len(t, left, 1, "the run that was killed at %s has collected the one before", point)
	}
	r.Must(shell("true")...)
}

func TestACreateOrADeleteThatAKillInterruptedIsFinished(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	for i, point := range startPoints {
		s.killAt(point, func() error { return s.create("new", "coder") })
		s.serve()
		s.awaitPhase("new", "Running")
		s.count("new")
		s.assertWhole()
		if i >= len(deletePoints) {
			require.NoError(t, s.remove("new"))
			continue
		}
		require.NoError(t, s.suspend("new"))
		s.count("new")
		s.killAt(deletePoints[i], func() error { return s.remove("new") })
		s.serve()
		s.Eventually("the actor is gone", func() bool {
			_, err := s.api.Get(s.ctx(), v1alpha1.KindActor, "default", "new")
			return control.IsNotFound(err)
		})
		s.assertWhole()
	}
}

func TestASuspendOrAResumeThatAKillInterruptedIsFinished(t *testing.T) {
	// A task that a signal has stopped looks much like one that is paused.
	s := newScene(t).begin(shellTemplate(`sleep 999 & kill -STOP $!`))
	for i, point := range suspendPoints {
		s.killAt(point, func() error { return s.suspend("a1") })
		s.serve()
		s.awaitPhase("a1", "Suspended")
		if i < len(startPoints) {
			s.killAt(startPoints[i], func() error { return s.resume("a1") })
			s.serve()
			s.awaitPhase("a1", "Running")
		}
		s.assertWhole()
	}
}

func TestAFailureIsStillNamedWhenAKillComesBeforeItIsStored(t *testing.T) {
	s := newScene(t).begin(withResources(rig.Template("coder", ""), "memory: 128Mi"))
	for _, point := range failurePoints {
		s.killAt(point, func() error {
			_, _, err := s.d.Send("a1", "/fill?mib=256")
			return err
		})
		s.serve()
		message := s.awaitPhase("a1", "Failed").Condition("Ready").Message
		assert.Contains(t, message, "out of memory")
		assert.Contains(t, message, "on its files")

		// The failure must not be taken for that of the next sandbox.
		require.NoError(t, s.resume("a1"))
		s.d.Stop(syscall.SIGKILL)
		s.Reboot()
		s.serve()
		s.Eventually("the actor has started by itself", func() bool { return s.Status("actor/a1").Condition("WorkerLost").Reason == "RolledBack" })
	}
}

func TestAForkThatAKillInterruptedIsFinished(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	for _, point := range forkPoints {
		s.killAt(point, func() error { return s.fork("a1", "child") })
		s.serve()
		s.awaitPhase("child", "Running")
		s.count("child")
		s.assertWhole()
		require.NoError(t, s.remove("child"))
	}
	assert.Equal(t, 1, s.status("a1").Activations)
}

func TestACheckpointOrARevertThatAKillInterruptedIsFinished(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	var name string
	var count int
	for _, point := range checkpointPoints {
		name, count = strings.ToLower(string(point)), s.counts["a1"]
		s.killAt(point, func() error { return errors.New(s.Try("checkpoint", "a1", name).Stderr) })
		s.serve()
		s.Await("checkpoint/"+name, "Ready")
		s.assertWhole()
	}
	for _, point := range revertPoints {
		s.killAt(point, func() error { return errors.New(s.Try("revert", "a1", name).Stderr) })
		s.serve()
		assert.Equal(t, v1alpha1.RequestSucceeded, s.awaitRequest("a1").Phase)
		s.counts["a1"] = count
		s.assertWhole()
	}
}

func TestAnUpgradeOrABootThatAKillInterruptedLosesNoFile(t *testing.T) {
	s := newScene(t).begin(shellTemplate("true"))
	inShell(s.Rig, "a1", "touch /broken")
	s.Apply(shellTemplate(`echo -n spoilt >>/note; [ ! -e /broken ] || exit 7`))
	s.Await("sandboxtemplate/coder", "Ready")
	for _, point := range upgradePoints {
		inShell(s.Rig, "a1", "echo -n "+string(point)+" >/note")
		s.killAt(point, func() error { return errors.New(s.Try("restart", "a1", "--upgrade").Stderr) })
		s.serve()
		assert.Equal(t, v1alpha1.ReasonContainerExited, s.awaitRequest("a1").Reason)
		assert.Equal(t, string(point), inShell(s.Rig, "a1", "cat /note"))
		s.assertWhole()
	}
	for _, point := range bootPoints {
		inShell(s.Rig, "a1", "echo -n booted at "+string(point)+" >/note")
		s.exit("a1")
		s.killAt(point, func() error { return s.resume("a1") })
		s.serve()
		assert.Equal(t, "booted at "+string(point), inShell(s.Rig, "a1", "cat /note"))
	}
	s.Must("revert", "a1", strings.TrimSpace(s.Must("get", "checkpoints", "-o", "name")))
	s.counts["a1"]--
	s.assertWhole()
}

// awaitRequest returns the outcome of an actor's latest restart, upgrade or revert.
func (s *scene) awaitRequest(name string) (outcome *v1alpha1.RequestStatus) {
	s.t.Helper()
	s.Eventually("the request of "+name+" has an outcome", func() bool {
		obj, err := s.api.Get(s.ctx(), v1alpha1.KindActor, "default", name)
		require.NoError(s.t, err)
		actor := obj.(*v1alpha1.Actor)
		outcome = actor.Status.LastRequest
		return actor.NewRequest() == nil && !outcome.UnderWay()
	})
	return outcome
}

func TestAKillWhileGVisorWritesACheckpointLosesNothing(t *testing.T) {
	s := newScene(t)
	// The sandbox is stopped while it writes, so that the next daemon is sure to find it at that.
	fault := filepath.Join(t.TempDir(), "fault")
	s.flags = faultyRunsc(t, `if [[ -e `+fault+` && "$*" =~ checkpoint.*--image-path=([^ ]+) ]]; then
		$runsc "$@" & until [[ -s ${BASH_REMATCH[1]}/pages.img ]]; do :; done
		kill -STOP $(<`+fault+`); rm `+fault+`; kill -9 $! $PPID; exit
	fi`)
	s.begin(strings.Replace(rig.Template("coder", "-ballast, '48'"), "      command:", "      resources: {cpu: 900m}\n      command:", 1))
	_, ballast := s.d.Get("a1", "/ballast")
	interrupt := func(operation func() error) {
		s.AwaitNoOrphans(s.d)
		sentry := s.Processes("runsc-sandbox")[0]
		require.NoError(t, os.WriteFile(fault, []byte(itoa(sentry)), 0o600))
		require.Error(t, operation())
		s.d.Wait()
		s.serve()
		require.NoError(t, syscall.Kill(sentry, syscall.SIGCONT))
	}
	interrupt(func() error { return s.suspend("a1") })
	s.awaitPhase("a1", "Suspended")
	s.count("a1")
	interrupt(func() error { return s.fork("a1", "child") })
	s.awaitPhase("child", "Running")
	s.count("child")
	s.assertWhole()
	for _, actor := range []string{"a1", "child"} {
		_, after := s.d.Get(actor, "/ballast")
		assert.Equal(t, ballast, after, actor)
	}
	// runsc lifts the CPU limit for a checkpoint, and did not live to put it back.
	var quotas []string
	for _, dir := range s.Cgroups() {
		for _, file := range []string{"cpu.cfs_quota_us", "cpu.max"} {
			if text, err := os.ReadFile(filepath.Join(dir, file)); err == nil {
				quotas = append(quotas, strings.Fields(string(text))[0])
			}
		}
	}
	assert.Equal(t, []string{"90000"}, slices.Compact(quotas))
}

func TestAGoldenBuildThatAKillInterruptedIsRepeated(t *testing.T) {
	s := newScene(t)
	git := gitserver.Start(t, gitserver.Options{Options: s.TLS("git.test")})
	commit := git.Commit(t, "skills.git", ociimage.File{Name: "SKILL.md", Content: "skill"})
	artifact := fmt.Sprintf("artifacts: [{mountPath: /skills, git: {url: %q, commit: %q}}]", git.RepoURL("skills.git"), commit)
	s.begin(rig.Template("coder", ""))
	apply := func(template string) func() error {
		return func() error { return errors.New(s.Try("apply", "-f", s.File("t.yaml", rig.Manifest(template))).Stderr) }
	}

	// Each daemon begins the build again, and gets one point further than the last.
	s.killAt(buildPoints[0], apply(rig.Template("built", "", artifact)))
	for _, point := range buildPoints[1:] {
		t.Log("killing the daemon at", point)
		if point == crash.RecordRemoved {
			// That build was published, so another is needed.
			s.serve()
			s.Await("sandboxtemplate/built", "Ready")
			s.killAt(point, apply(rig.Template("built", "-retry", artifact)))
			continue
		}
		s.trap.Set(point)
		s.trap.AwaitKill(s.Launch(s.ServeCommand()))
	}
	s.serve()
	s.Await("sandboxtemplate/built", "Ready")
	require.NoError(t, s.create("b1", "built"))
	assert.Equal(t, "skill", inShell(s.Rig, "b1", "cat /skills/SKILL.md"))
	s.assertWhole()
	s.Eventually("the artifacts of the interrupted builds are gone", func() bool {
		sets, _ := filepath.Glob(filepath.Join(s.StateDir, "snapshots", ".artifacts", "*"))
		return len(sets) == 1
	})
}

func TestARevocationThatAKillInterruptedHoldsBeforeAnyPacketLeaves(t *testing.T) {
	s := newScene(t)
	other := s.HTTP("other.test", rig.Text("other"))
	s.begin(rig.Template("coder", "", usesAPI))
	s.tick("a1")
	require.NoError(t, s.fork("a1", "a2"))
	for _, point := range policyPoints {
		s.killAt(point, func() error {
			return errors.New(s.Try("apply", "--wait", "-f", s.File("p.yaml", rig.Manifest(rig.Policy("api", other.URL)))).Stderr)
		})
		s.awaitTicks(3)
		before := s.hits.Load()
		s.serve()
		for _, actor := range []string{"a1", "a2"} {
			body, _ := s.d.Fetch(actor, other.URL)
			assert.Equal(t, "other", body)
			_, allowed := s.d.Fetch(actor, s.origin.URL)
			assert.False(t, allowed)
		}
		s.Await("egresspolicy/api", "Enforced")
		assert.Equal(t, before, s.hits.Load(), "requests that left after the kill at %s", point)
		s.assertWhole()
		s.Apply(rig.Policy("api", s.origin.URL))
		s.Eventually("the origin is reached again", func() bool { return s.hits.Load() > before })
	}
}

func TestAKillDuringAdoptionLosesNothing(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	require.NoError(t, s.create("paused", "coder"))
	s.count("paused")
	s.killAt(crash.Paused, func() error { return s.suspend("paused") })
	for _, point := range adoptionPoints {
		s.trap.Set(point)
		s.trap.AwaitKill(s.Launch(s.ServeCommand()))
	}
	s.serve()
	s.awaitPhase("paused", "Suspended")
	s.assertWhole()
	s.count("paused")

	// The next daemon is killed while it clears up after sandboxes that have ended.
	s.AwaitNoOrphans(s.d)
	s.d.Stop(syscall.SIGKILL)
	for _, sentry := range s.Processes("runsc-sandbox") {
		require.NoError(t, syscall.Kill(sentry, syscall.SIGKILL))
	}
	s.Eventually("the sandboxes have ended", func() bool { return len(s.Processes("")) == 0 })
	s.trap.Set(crash.Destroyed)
	s.trap.AwaitKill(s.Launch(s.ServeCommand()))
	s.serve()
	s.Eventually("the loss is on show", func() bool {
		status := s.status("a1")
		return status.Phase == "Failed" || strings.Contains(status.Condition("WorkerLost").Message, "lost")
	})
	s.AwaitNoOrphans(s.d)
}

func TestAKillLeavesNoSpareBehindOrHalfClaimed(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", "spares: 1"))
	stocked := func() {
		s.Eventually("the stock is full", func() bool { return s.d.Stock() == rig.StockOfOneSpare })
	}
	for i, point := range spareClaimPoints {
		stocked()
		s.killAt(point, func() error { return s.create("new", "coder") })
		s.serve()
		s.awaitPhase("new", "Running")
		s.count("new")
		require.NoError(t, s.suspend("new"))
		stocked()
		s.killAt(emptyClaimPoints[i], func() error { return s.resume("new") })
		s.serve()
		s.count("new")
		require.NoError(t, s.remove("new"))
	}

	// An actor that was a spare is forked and suspended.
	stocked()
	require.NoError(t, s.create("new", "coder"))
	require.Equal(t, "Spare", s.status("new").LastActivation.HeadStart)
	s.count("new")
	stocked()
	s.killAt(crash.Checkpointed, func() error { return s.fork("new", "child") })
	s.serve()
	s.count("child")
	s.killAt(crash.Sealed, func() error { return s.suspend("new") })
	s.serve()
	s.awaitPhase("new", "Suspended")

	s.d.Stop(syscall.SIGKILL)
	for _, point := range refillPoints {
		s.trap.Set(point)
		s.trap.AwaitKill(s.Launch(s.ServeCommand()))
	}
	s.serve()
	s.count("new")
	stocked()
	s.assertWhole()
}
