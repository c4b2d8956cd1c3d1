package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestACheckpointIsRevertedToAndOutlivesItsActor(t *testing.T) {
	s := newScene(t).begin(rig.Template("coder", "", usesAPI))
	inShell(s.Rig, "a1", "echo -n good >/note")
	assert.Equal(t, "checkpoint/good created\n", s.Must("checkpoint", "a1", "good", "-l", "kept=yes"))
	assert.Regexp(t, `good +a1 +Ready +memory,files +coder-`, s.Must("get", "checkpoints", "-l", "kept=yes"))
	assert.Equal(t, 4, s.Try("checkpoint", "a1", "good").Code)

	inShell(s.Rig, "a1", "echo -n bad >/note; touch /junk")
	s.count("a1")
	_, allowed := s.d.Fetch("a1", s.origin.URL)
	assert.True(t, allowed)
	s.Apply(rig.Policy("api", "https://other.test"))
	assert.Equal(t, 3, s.Try("revert", "a1", "misspelt").Code)
	assert.Equal(t, 1, s.Try("revert", "a1", "").Code)
	s.count("a1")

	assert.Equal(t, "actor/a1 reverted to checkpoint/good\n", s.Must("revert", "a1", "checkpoint/good"))
	s.counts["a1"] = 1
	s.count("a1")
	assert.Equal(t, "good", inShell(s.Rig, "a1", "cat /note; ls /junk 2>/dev/null; true"))
	assert.NotEmpty(t, s.Egress("a1"), "the audit log is from before the revert")
	_, allowed = s.d.Fetch("a1", s.origin.URL)
	assert.False(t, allowed)

	s.Must("delete", "--wait", "actor/a1", "sandboxtemplate/coder")
	s.Must("create", "a2", "--from", "checkpoint/good")
	assert.Equal(t, 2, s.d.State("a2", "/count").Count)
	assert.Equal(t, "good", inShell(s.Rig, "a2", "cat /note"))
	s.Must("delete", "--wait", "actor/a2", "checkpoint/good")
	s.Eventually("the revision goes", func() bool { return s.Must("get", "revisions", "-o", "name") == "" })
	s.AwaitNoOrphans(s.d)
}
