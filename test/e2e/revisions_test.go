package e2e_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// filesHolding returns the files below dir that contain text. A file that goes meanwhile holds nothing.
func filesHolding(t *testing.T, dir, text string) (paths []string) {
	require.DirExists(t, dir)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry.Type().IsRegular() {
			if content, _ := readSkippingHoles(path); strings.Contains(string(content), text) {
				paths = append(paths, path)
			}
		}
		return nil
	}))
	return paths
}

// workloadImage has nothing but test/fixture/workload and these files: no shell and no tar.
func workloadImage(t *testing.T, user string, files ...ociimage.File) v1.Image {
	files = append(files, ociimage.Program(t, "workload", filepath.Join(rig.RootFS(), "workload")))
	return ociimage.FromLayers(t, v1.Config{User: user}, ociimage.Tar(t, files...))
}

func withImage(template, image string) string {
	return strings.Replace(template, rig.Image(), image, 1)
}

func TestGrantsAndSecretsRebuildNothing(t *testing.T) {
	r := parallel(t)
	skills, tickets := r.HTTPS("skills.test", rig.Text("juggling")), r.HTTPS("tickets.test", showCredentials)
	d := r.Serve()
	r.Apply(rig.Policy("skills", skills.URL), rig.Template("coder", fetching(skills.URL), usesSkills))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	before, snapshots := r.Status("sandboxtemplate/coder"), snapshotDirs(t, r)

	r.Apply(rig.Template("coder", fetching(skills.URL), "egressPolicyRefs: [{name: tickets}]", "idleTimeout: 1h"),
		rig.Policy("tickets", `{origin: "`+tickets.URL+`", authentication: {header: X-Api-Key, secretKeyRef: {name: keys, key: a}}}`))
	body, ok := d.Fetch("a1", tickets.URL)
	assert.False(t, ok, "a request went out without its credential: %s", body)
	for _, key := range []string{"first", "rotated"} {
		r.Apply(rig.Secret("keys", "a: "+key))
		body, _ := d.Fetch("a1", tickets.URL)
		assert.Equal(t, `[] ["`+key+`"]`, body)
	}

	r.Await("sandboxtemplate/coder", "Ready")
	assert.Equal(t, before.LatestRevision, r.Status("sandboxtemplate/coder").LatestRevision)
	assert.Equal(t, snapshots, snapshotDirs(t, r))
	assert.Len(t, skills.Requests(), 1)
}

func TestARevisionIsCollectedWithAllItHasOnceUnused(t *testing.T) {
	r := parallel(t)
	store := registry.Start(t, registry.Options{Options: r.TLS("127.0.0.1"), Username: "robot", Password: "password"})
	marker := func(what string, version int) string { return fmt.Sprintf("the %s of version %d", what, version) }
	publish := func(version int, spec ...string) string {
		store.Push(t, "coder:"+itoa(version), workloadImage(t, "", ociimage.File{Name: "marker", Content: marker("image", version)}))
		skill := store.Push(t, "skill:1", ociimage.New(t, v1.Config{}, ociimage.File{Name: "marker", Content: marker("skill", version)}))
		spec = append(spec, fmt.Sprintf("artifacts: [{mountPath: /skill, oci: {reference: %q}, secretRef: {name: login}}]", skill))
		return withImage(rig.Template("coder", "", spec...), store.Host+"/coder:"+itoa(version))
	}
	stored := func(version int) [2]bool {
		return [2]bool{
			len(filesHolding(t, filepath.Join(r.StateDir, "images"), marker("image", version))) > 0,
			len(filesHolding(t, filepath.Join(r.StateDir, "snapshots"), marker("skill", version))) > 0,
		}
	}
	const pullSecret = "imagePullSecrets: [{name: login}]"
	d := r.Serve()
	r.Apply(dockerSecret("login", store), publish(1))
	assert.Contains(t, r.AwaitReason("sandboxtemplate/coder", "ImagePullFailed").Condition("Ready").Message, "coder:1")
	r.Apply(publish(1, pullSecret))
	r.Await("sandboxtemplate/coder", "Ready")
	r.Must("create", "old", "--from", "sandboxtemplate/coder")
	d.State("old", "/count")
	r.Must("suspend", "old")

	r.Apply(publish(2, pullSecret))
	r.Await("sandboxtemplate/coder", "Ready")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	store.Stop()
	d = r.Serve()
	r.Must("create", "new", "--from", "sandboxtemplate/coder")
	assert.NotEqual(t, r.Status("actor/old").Revision, r.Status("actor/new").Revision)
	assert.Equal(t, 2, d.State("old", "/count").Count)
	assert.Equal(t, [2]bool{true, true}, stored(1))

	r.Must("delete", "--wait", "actor/old")
	r.Eventually("the first revision is collected", func() bool { return stored(1) == [2]bool{} && len(snapshotDirs(t, r)) == 1 })
	assert.Equal(t, [2]bool{true, true}, stored(2))
	r.Must("delete", "--wait", "sandboxtemplate/coder", "actor/new")
	r.Eventually("nothing is left", func() bool {
		return r.Must("get", "revisions", "-o", "name") == "" && stored(2) == [2]bool{} && len(snapshotDirs(t, r)) == 0
	})
}
