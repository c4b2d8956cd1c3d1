package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func withShell(t *testing.T, upper ...ociimage.File) string {
	lower := ociimage.Tar(t, ociimage.Program(t, "workload", filepath.Join(rig.RootFS(), "workload")),
		ociimage.Program(t, "bin/sh", "/bin/busybox"), ociimage.File{Name: "d/old"})
	return ociimage.WriteLayout(t, t.TempDir(), "", ociimage.FromLayers(t, v1.Config{}, lower, ociimage.Tar(t, upper...)))
}

func TestAnImageThatLostAFileIsRepairedAndItsSnapshotsStillRestore(t *testing.T) {
	r := parallel(t)
	image := withShell(t, ociimage.File{Name: "d/kept"}, ociimage.File{Name: "d/sub/new"}, ociimage.File{Name: "d/.wh..wh..opq"})
	const list, whole, lacking = "echo /d/*", "/d/kept /d/sub\n", "/d/kept\n"
	assert.Equal(t, whole, r.Must("run", image, "--", "/bin/sh", "-c", list))

	// Leave the cache as the first release did, and put off the repair until there are snapshots.
	roots, err := filepath.Glob(filepath.Join(r.StateDir, "images", "roots", "*"))
	require.NoError(t, err)
	require.Len(t, roots, 1)
	old := strings.TrimSuffix(roots[0], filepath.Ext(roots[0]))
	shell, err := filepath.Glob(filepath.Join(r.StateDir, "images", "layers", "*", "files", "bin"))
	require.NoError(t, err)
	require.NoError(t, os.Rename(filepath.Dir(shell[0]), old))
	require.NoError(t, os.Rename(filepath.Join(old, "d", "old"), filepath.Join(old, "d", "kept")))
	require.NoError(t, os.Remove(roots[0]))
	require.NoError(t, os.WriteFile(old+".failed", nil, 0o600))

	d := r.Serve()
	start := func(name string) {
		r.Apply(withImage(rig.Template(name, ""), image))
		r.Must("create", name, "--from", "sandboxtemplate/"+name)
		assert.Equal(t, 1, d.State(name, "/count").Count)
		r.Must("suspend", name)
	}
	start("before")
	require.NoError(t, os.Remove(old+".failed"))
	start("after")

	for name, want := range map[string]string{"before": lacking, "after": whole} {
		assert.Equal(t, 2, d.State(name, "/count").Count)
		assert.Equal(t, want, r.Must("exec", name, "--", "/bin/sh", "-c", list), name)
	}
}

func TestAnOCIArtifactWithNoSecretIsReadWithTheUsersDockerLogin(t *testing.T) {
	r := parallel(t)
	private := registry.Start(t, registry.Options{Options: r.TLS("registry.test"), Username: "me", Password: "opensesame"})
	reference := private.Push(t, "skill:1", ociimage.New(t, v1.Config{}, ociimage.File{Name: "SKILL.md"}))
	r.Env = append(r.Env, "DOCKER_CONFIG="+filepath.Dir(r.File("config.json", string(private.DockerConfig()))))
	r.Serve()
	r.Apply(withImage(rig.Template("coder", "", fmt.Sprintf("artifacts: [{mountPath: /skill, oci: {reference: %q}}]", reference)), withShell(t)))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "/skill/SKILL.md\n", r.Must("exec", "a1", "--", "/bin/sh", "-c", "echo /skill/*"))
}
