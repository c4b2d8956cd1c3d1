package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// namedLayout writes an image of the workload, whose content and path both hold a name.
func namedLayout(t *testing.T, name string) string {
	return ociimage.WriteLayout(t, filepath.Join(t.TempDir(), name), "", workloadImage(t, "", ociimage.File{Name: name}))
}

func unpackedImages(t *testing.T, r *rig.Rig) int {
	roots, err := os.ReadDir(filepath.Join(r.StateDir, "images", "roots"))
	require.NoError(t, err)
	return len(roots)
}

func TestPruneRemovesOnlyTheImagesThatNothingNeeds(t *testing.T) {
	r := parallel(t)
	assert.Empty(t, r.Must("prune"))
	once := namedLayout(t, "once")
	r.Must("run", once, "--", "/workload", "-h")
	assert.Regexp(t, `^removed oci:.*/once@sha256:\w+\n$`, r.Must("prune"), "it needs no daemon where there never was one")

	d := r.Serve()
	kept := namedLayout(t, "kept")
	r.Must("apply", "-n", "team", "-f", r.File("coder.yaml", rig.Manifest(withImage(rig.Template("coder", ""), kept))))
	r.Must("create", "-n", "team", "a1", "--suspended", "--from", "sandboxtemplate/coder")
	r.Must("run", once, "--", "/workload", "-h")
	r.Start("run", "--readyz", "8080", namedLayout(t, "running"), "--", "/workload").AwaitOutput("ready")
	assert.Regexp(t, `^removed oci:.*/once@sha256:\w+\n$`, r.Must("prune"))

	d.Stop(interrupt)
	refused := r.Try("prune")
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Stderr, "no Sluice daemon is running")
	assert.Equal(t, 2, unpackedImages(t, r))

	require.NoError(t, os.RemoveAll(strings.TrimPrefix(kept, "oci:")))
	r.Serve()
	r.Must("resume", "-n", "team", "a1")
}

func TestTheImagesOfSupersededEditsGo(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	edit := func(name, args string) {
		r.Apply(withImage(rig.Template("coder", args, "spares: 1"), namedLayout(t, name)))
	}

	edit("with-a-spare", "")
	r.Eventually("there is a spare", func() bool { return d.Stock().Spares == 1 })
	edit("booting", fetching("https://denied.test", "-retry"))
	r.Await("sandboxtemplate/coder", "StartupFetchFailed")
	edit("hasty", "")
	edit("last", "")
	r.Await("sandboxtemplate/coder", "Ready")
	r.Eventually("one revision is left", func() bool { return len(strings.Fields(r.Must("get", "revisions", "-o", "name"))) == 1 })
	assert.Equal(t, 1, unpackedImages(t, r))
}
