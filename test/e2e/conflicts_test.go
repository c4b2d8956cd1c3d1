package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestAnUpgradeThatAKillInterruptedStillListsItsConflicts(t *testing.T) {
	withImage := func(content string) string {
		root := filepath.Join(t.TempDir(), "root")
		runIn(t, "/", "cp", "--archive", rig.RootFS(), root)
		require.NoError(t, os.WriteFile(root+"/shipped", []byte(content), 0o644))
		return strings.Replace(rig.Template("coder", ""), rig.Image(), "dir:"+root, 1)
	}
	s := newScene(t).begin(withImage("first"))
	inShell(s.Rig, "a1", "echo mine >/shipped")
	// After the first of these the next daemon boots the actor again, and after the second it adopts the sandbox.
	for _, point := range (points{crash.FilesKept, crash.Recorded}) {
		s.Apply(withImage(string(point)))
		s.Await("sandboxtemplate/coder", "Ready")
		s.killAt(point, func() error {
			_, err := s.api.Restart(s.ctx(), v1alpha1.DefaultNamespace, "a1", true)
			return err
		})
		s.serve()
		var request *v1alpha1.RequestStatus
		s.Eventually("the upgrade has ended", func() bool {
			actor, err := s.api.Get(s.ctx(), v1alpha1.KindActor, v1alpha1.DefaultNamespace, "a1")
			require.NoError(t, err)
			request = actor.(*v1alpha1.Actor).Status.LastRequest
			return request.In(v1alpha1.RequestSucceeded)
		})
		assert.Equal(t, []string{"/shipped"}, request.Conflicts, point)
	}
	restarted, err := s.api.Restart(s.ctx(), v1alpha1.DefaultNamespace, "a1", false)
	require.NoError(t, err)
	assert.Empty(t, restarted.Status.LastRequest.Conflicts)
}
