package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// unlessBroken is a script for shellTemplate. The golden build passes it, and an actor that has /broken cannot boot.
const unlessBroken = `[ ! -e /broken ] || exit 7`

func TestAnUpgradeKeepsTheFilesOrGoesBack(t *testing.T) {
	s := newScene(t)
	version := func(number, script string) string {
		image := ociimage.New(t, v1.Config{},
			ociimage.Program(t, "workload", filepath.Join(rig.RootFS(), "workload")), ociimage.Program(t, "bin/sh", filepath.Join(rig.RootFS(), "bin", "busybox")),
			ociimage.File{Name: "version", Content: number + "\n"}, ociimage.File{Name: "config", Content: "shipped with " + number + "\n"},
		)
		return strings.Replace(shellTemplate(script), rig.Image(), ociimage.WriteLayout(t, t.TempDir(), "v", image), 1)
	}
	const show = `read version </version; read config </config; echo -n "$version, $config"`
	s.begin(version("1", "true"))
	inShell(s.Rig, "a1", "echo own >/config; : >/broken")
	first := s.Status("actor/a1").Revision

	s.Apply(version("2", `[ ! -e /broken ] || echo half migrated >/config; `+unlessBroken))
	refused := s.Try("restart", "a1", "--upgrade")
	assert.Equal(t, 1, refused.Code)
	assert.Regexp(t, `(?s)ContainerExited.*goes back to revision `+first+`.*code 7`, refused.Stderr)
	s.count("a1")
	assert.Equal(t, "1, own", inShell(s.Rig, "a1", show))

	s.Apply(version("3", "true"))
	assert.Regexp(t, `^actor/a1 restarted on revision coder-\w+\n1 file.*\n  /config\n$`, s.Must("restart", "a1", "--upgrade"))
	assert.Equal(t, "3, own", inShell(s.Rig, "a1", show))
	assert.Equal(t, 1, s.d.State("a1", "/count").Count)

	s.Must("revert", "a1")
	s.count("a1")
	assert.Equal(t, first, s.Status("actor/a1").Revision)
	s.AwaitNoOrphans(s.d)
}

func TestAFailedActorIsMendedAndThenRestartsByItself(t *testing.T) {
	s := newScene(t).begin(shellTemplate(unlessBroken))
	require.NoError(t, s.suspend("a1"))
	inShell(s.Rig, "a1", "echo -n work >/note; touch /broken")
	assert.Contains(t, s.Try("restart", "a1").Stderr, "code 7")

	local := filepath.Join(t.TempDir(), "note")
	s.Must("cp", "a1:/note", local)
	assert.Equal(t, "work", readFile(t, local))
	inShell(s.Rig, "a1", "rm /broken")
	assert.Equal(t, "Failed", s.status("a1").Phase)

	s.Apply(shellTemplate(unlessBroken, "restartPolicy: Always"))
	s.Await("actor/a1", "Ready")
	inShell(s.Rig, "a1", "echo -n ' and more' >>/note")
	s.exit("a1")
	s.Await("actor/a1", "Ready")
	assert.Equal(t, "work and more", inShell(s.Rig, "a1", "cat /note"))
	kept := strings.TrimSpace(s.Must("get", "checkpoints", "-l", "sluice.dev/automatic", "-o", "name"))
	assert.Contains(t, s.status("a1").Condition("MemoryRestored").Message, ": "+kept+" has")
	s.Must("revert", "a1", kept)
	s.assertWhole()
}
