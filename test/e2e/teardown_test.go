package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// obstructTeardown keeps the directory of the scene's one sandbox from being removed, by a mount, until the returned
// function has seen the teardown fail several times.
func (s *scene) obstructTeardown() (release func()) {
	s.AwaitNoOrphans(s.d)
	records, _ := filepath.Glob(filepath.Join(s.StateDir, "sandboxes", "*", "run", "actor.json"))
	require.Len(s.t, records, 1)
	obstacle := filepath.Join(filepath.Dir(filepath.Dir(records[0])), "obstacle")
	require.NoError(s.t, os.Mkdir(obstacle, 0o700))
	require.NoError(s.t, syscall.Mount("obstacle", obstacle, "tmpfs", 0, "size=4k"))
	s.t.Cleanup(func() { _ = syscall.Unmount(obstacle, syscall.MNT_DETACH) }) // It is gone unless the test has failed.
	return func() {
		s.Eventually("the teardown has failed five times", func() bool { return strings.Count(s.d.Output(), obstacle) >= 5 })
		require.NoError(s.t, syscall.Unmount(obstacle, syscall.MNT_DETACH))
	}
}

func TestATeardownThatFailsIsRetriedUntilTheSandboxIsGone(t *testing.T) {
	for name, end := range map[string]func(*scene){
		"suspend": func(s *scene) {
			require.NoError(s.t, s.suspend("a1"))
			assert.NotContains(s.t, s.d.Output(), "actor failed", "a suspend does not wait for the teardown")
		},
		"exit": func(s *scene) {
			_, _, _ = s.d.Send("a1", "/exit?code=3") // It never answers.
			s.awaitPhase("a1", "Failed")
			require.NoError(s.t, s.resume("a1"))
		},
		"crash": func(s *scene) {
			s.killAt(crash.RecordRemoved, func() error { return s.suspend("a1") })
			s.serve()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t).begin(rig.Template("coder", ""))
			release := s.obstructTeardown()
			end(s)
			release()
			s.AwaitNoOrphans(s.d)
		})
	}
}

func TestAnActorIsNotDeletedWhileAnEarlierSandboxOfItIsLeft(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", ""))
	release := s.obstructTeardown()
	require.NoError(t, s.suspend("a1"))
	s.Must("delete", "actor/a1")
	gone := func() bool {
		_, err := s.api.Get(s.ctx(), v1alpha1.KindActor, "default", "a1")
		return control.IsNotFound(err)
	}
	s.Eventually("the deletion has ended or is held up", func() bool { return gone() || strings.Contains(s.d.Output(), "end sandbox") })
	require.False(t, gone())
	release()
	s.Eventually("the actor is gone", gone)
	s.AwaitNoOrphans(s.d)
}
