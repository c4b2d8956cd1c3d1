package e2e_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

var buildPlainSluice = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command("go", "build", "-tags", "crashpoints", "-o", rig.Sluice()+"-plain", "./cmd/sluice")
	build.Dir, build.Env = rig.Repository(), append(os.Environ(), "CGO_ENABLED=0")
	return build.CombinedOutput()
})

// plainSluice is sluice without the race detector, which multiplies its memory and makes it need a C library.
func plainSluice(t *testing.T) string {
	t.Helper()
	output, err := buildPlainSluice()
	require.NoError(t, err, "%s", output)
	return rig.Sluice() + "-plain"
}

// applyCapped checks a manifest with a process that cannot get more than 400 MiB of memory.
func applyCapped(r *rig.Rig, manifest string) rig.Result {
	command := r.Command("apply", "--dry-run", "-f", "-")
	command.Path, command.Args = "/bin/sh", slices.Concat([]string{"sh", "-c", `ulimit -d 409600; exec "$@"`, "sh"}, command.Args)
	command.Env, command.Stdin = append(command.Env, "GOMAXPROCS=2"), strings.NewReader(manifest)
	return r.Launch(command).Wait()
}

// numbered joins n copies of a format, each with its number.
func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

const (
	actorsHead = "apiVersion: sluice.dev/v1alpha1, kind: Actor"
	oneActor   = "---\n{" + actorsHead + ", metadata: {name: a%d}, spec: {sourceRef: {kind: Agent, name: a}, state: Suspended}}\n"
)

func TestManifestsPastALimitAreRefusedInLittleMemory(t *testing.T) {
	r := parallel(t)
	r.Program = plainSluice(t)
	long := strings.Repeat("x", 100<<10)
	template := func(args string) string {
		return "{apiVersion: sluice.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: t}, spec: {containers: [{name: a, image: a, args: [" + args + "]}]}}\n"
	}
	laughs := "a0: &a0 [x, x]\n"
	for i := 1; i < 90; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for _, c := range []struct{ name, manifest, says string }{
		{"a long text many times", template("&a " + long + strings.Repeat(", *a", 5000)), "aliases"},
		{"aliases of aliases", laughs, "aliases"},
		{"a long text in many objects", "kind: List\nx: &a " + long + "\nitems:\n" +
			numbered(5000, "- {"+actorsHead+", metadata: {name: a%d}, spec: {forkFrom: p, params: {k: *a}}}\n"), "aliases"},
		{"a list in many documents", template("&a [x"+strings.Repeat(",x", 20_000)+"]") + strings.Repeat("---\n*a\n", 10_000), "needs a string"},
		{"nesting", strings.Repeat("[", 500_000), "100 levels"},
		{"a YAML list", "[" + strings.Repeat("a,", 8<<20) + "a]", "2000000 values"},
		{"a JSON list", `{"a":[` + strings.Repeat("1,", 8<<20) + "1]}", "2000000 values"},
		{"comments", strings.Repeat("#\n\n", 8<<20), "2000000 values"},
		{"documents", numbered(50_001, oneActor), "50000 objects"},
		{"bytes", "a: " + strings.Repeat("x", 64<<20), "64 MiB"},
		{"patterns", "{apiVersion: sluice.dev/v1alpha1, kind: ModelGateway, metadata: {name: g}, spec: {routes: [{name: a, provider: openai, " +
			"baseURL: 'https://a.test', guardrails: {denyPatterns: [" + numbered(50_000, "'[a-z]{999}%d',") + "]}}]}}", "1000000 steps"},
		{"one object", template(strings.Repeat(long+",", 30)), "2 MiB"},
	} {
		result := applyCapped(r, c.manifest)
		if assert.Equal(t, 1, result.Code, "%s: %.300s", c.name, result.Stderr) && assert.Less(t, len(result.Stderr), 10_000, c.name) {
			assert.Contains(t, result.Stderr, c.says, c.name)
		}
	}
	assert.Equal(t, 10_000, strings.Count(applyCapped(r, numbered(10_000, oneActor)).Stdout, "valid"))
}

func TestTenThousandActorsAreOneApplyAndCanBeAppliedAgainAsShown(t *testing.T) {
	r := parallel(t)
	r.Program = plainSluice(t)
	r.Serve()
	assert.Equal(t, 10_000, strings.Count(r.Must("apply", "-f", r.File("actors.yaml", numbered(10_000, oneActor))), "created"))
	shown := r.File("shown.yaml", r.Must("get", "actors", "-o", "yaml"))
	assert.Equal(t, 10_000, strings.Count(r.Must("apply", "--dry-run", "-f", shown), "unchanged"))
}

func TestTheDaemonRefusesALargeObjectAndKeepsOneThatItHas(t *testing.T) {
	r := parallel(t)
	large := func(name string) *v1alpha1.SandboxTemplate {
		return &v1alpha1.SandboxTemplate{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
			Spec: v1alpha1.SandboxTemplateSpec{Containers: []v1alpha1.Container{
				{Name: "app", Image: "oci:/no/such/layout", Args: []string{strings.Repeat("x", 3<<20)}},
			}},
		}
	}
	// The last release had no such limit.
	current := r.Program
	r.Program = releasedSluice(t)
	d := r.Serve()
	stored, err := servicev1.Encode(large("stored"))
	require.NoError(t, err)
	r.Must("apply", "-f", r.File("stored.json", stored.GetJson()))
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)

	r.Program = current
	d = r.Serve()
	_, err = r.Control().Apply(t.Context(), []v1alpha1.Object{large("new")}, control.ApplyOptions{})
	assert.ErrorContains(t, err, "sandboxtemplate/new")
	assert.ErrorContains(t, err, "2 MiB")

	// Had its size made it invalid, no pull would be tried.
	r.AwaitReason("sandboxtemplate/stored", "ImagePullFailed")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	r.Serve()
	r.Must("delete", "--wait", "sandboxtemplate/stored")
	assert.Empty(t, r.Must("get", "sandboxtemplates", "-o", "name"))
}

func TestTheDaemonDoesNotUnpackAgainWhatDidNotFit(t *testing.T) {
	r := parallel(t)
	disk.Mount(t, r.StateDir, 256<<20)
	t.Cleanup(func() { r.AssertNoLeaks() })
	var layer bytes.Buffer
	require.NoError(t, tar.NewWriter(&layer).WriteHeader(&tar.Header{Name: "zeros", Size: 512 << 20}))
	compressed := slices.Concat(ociimage.Zstd(t, layer.Bytes()), bytes.Repeat(ociimage.Zstd(t, make([]byte, 1<<20)), 513))
	images := registry.Start(t, registry.Options{Options: r.TLS("127.0.0.1")})
	large := images.Push(t, "large:1", ociimage.FromLayers(t, v1.Config{}, compressed))
	s3 := s3server.Start(t, s3server.Options{Options: r.TLS("s3.test")})
	sum := s3.Put(t, "data", "large.tar.zst", compressed)
	gets := func(server *front.Server, part string) int {
		return len(slices.DeleteFunc(server.Requests(), func(req front.Request) bool {
			return req.Method != http.MethodGet || !strings.Contains(req.Path, part)
		}))
	}

	r.Serve()
	r.Apply(withImage(rig.Template("image", ""), large), rig.Template("artifact", "",
		fmt.Sprintf("artifacts: [{mountPath: /data, s3: {endpoint: %q, bucket: data, key: large.tar.zst, sha256: %q}}]", s3.URL, sum)))
	assert.Contains(t, r.AwaitReason("sandboxtemplate/image", "ImagePullFailed").Condition("Ready").Message, noSpace)
	failed := r.AwaitReason("sandboxtemplate/artifact", "SandboxFailed")
	assert.Contains(t, failed.Condition("Ready").Message, noSpace)
	manifests := gets(images.Server, "/manifests/")
	r.Eventually("each has been retried to its end", func() bool {
		var revision v1alpha1.Revision
		require.NoError(t, json.Unmarshal([]byte(r.Must("get", "revision/"+failed.LatestRevision, "-o", "json")), &revision))
		return revision.Status.Attempts > 2 && gets(images.Server, "/manifests/") > manifests
	})
	assert.Equal(t, 1, gets(images.Server, fmt.Sprintf("/blobs/sha256:%x", sha256.Sum256(compressed))))
	assert.Equal(t, 1, gets(s3.Server, "large.tar.zst"))
}
