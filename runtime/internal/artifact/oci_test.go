package artifact_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func ociSpec(reference string) artifact.Spec {
	return artifact.Spec{OCI: &artifact.OCI{Reference: reference}}
}

func skill(t *testing.T) v1.Image {
	return ociimage.Artifact(t, ociimage.Blob{Title: "SKILL.md", Content: []byte("genuine")})
}

func TestOCIStacksImageLayers(t *testing.T) {
	content := ociimage.FromLayers(t, v1.Config{},
		ociimage.Gzip(t, ociimage.Tar(t, file{Name: "gone"}, file{Name: "dir/lower"}, file{Name: "f", Content: "lower"})),
		ociimage.Zstd(t, ociimage.Tar(t, file{Name: ".wh.gone"}, file{Name: "dir/upper"}, file{Name: "dir/.wh..wh..opq"})),
		ociimage.Tar(t, file{Name: "f", Content: "upper"}))
	reg := registry.Start(t, registry.Options{})
	for _, ref := range []string{reg.Push(t, "a:image", content), reg.Push(t, "a:index", ociimage.Index(t, content))} {
		assert.Equal(t, listing{"dir": "755/", "dir/upper": "644 ", "f": "644 upper"}, mustFetch(t, newFetcher(t), ociSpec(ref), anonymous))
	}
}

func TestTheOrderOfALayersEntriesDoesNotMatter(t *testing.T) {
	reg := registry.Start(t, registry.Options{})
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		stack := ociimage.NewStack(random)
		dest := filepath.Join(t.TempDir(), "artifact")
		spec := ociSpec(reg.Push(t, "a:1", stack.Shuffled(t, random)))
		require.NoError(t, newFetcher(t).Fetch(t.Context(), spec, anonymous, dest), "seed %d", seed)
		require.Equal(t, stack.Want, ociimage.Unpacked(t, dest), "seed %d", seed)
	}
}

func TestOCIUnpacksORASArtifacts(t *testing.T) {
	ref := registry.Start(t, registry.Options{}).Push(t, "a:1", ociimage.Artifact(t,
		ociimage.Blob{Title: "docs/SKILL.md", Content: []byte("text")},
		ociimage.Blob{Title: "bin", Unpack: true, Content: ociimage.Gzip(t, ociimage.Tar(t, file{Name: "bin/run", Mode: 0o755}))}))

	assert.Equal(t, listing{"docs": "755/", "docs/SKILL.md": "644 text", "bin": "755/", "bin/run": "755 "},
		mustFetch(t, newFetcher(t), ociSpec(ref), anonymous))
}

func TestOCIRefusesBadContent(t *testing.T) {
	reg := registry.Start(t, registry.Options{})
	for want, content := range map[string]v1.Image{
		"outside the artifact's root": ociimage.Artifact(t, ociimage.Blob{Title: "../SKILL.md", Content: []byte("text")}),
		"not a valid tar archive":     ociimage.Artifact(t, ociimage.Blob{Content: []byte("text with no title")}),
		"names no file":               ociimage.FromLayers(t, v1.Config{}, ociimage.Tar(t, file{Name: "a"}), ociimage.Tar(t, file{Name: ".wh..."})),
	} {
		assertInvalid(t, fetchError(t, newFetcher(t), ociSpec(reg.Push(t, "a:1", content)), anonymous), want)
	}
	missing := ociSpec(reg.Host + "/a@sha256:" + strings.Repeat("0", 64))
	assertStatus(t, fetchError(t, newFetcher(t), missing, anonymous), reg.Host, http.StatusNotFound)
}

// answering replaces the answer to every request whose path contains part.
func answering(part string, status int, body string) front.Options {
	return front.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !strings.Contains(r.URL.Path, part) {
				next.ServeHTTP(w, r)
				return
			}
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		})
	}}
}

func TestOCIVerifiesManifestsAndBlobs(t *testing.T) {
	for _, c := range []struct{ part, body, want string }{
		{"/manifests/", `{"schemaVersion": 2}`, "digest mismatch"},
		{"/blobs/", "forgery", "digest mismatch"},
		{"/blobs/", "a longer forgery", "longer than the 7 bytes"},
	} {
		reg := registry.Start(t, registry.Options{Options: answering(c.part, http.StatusOK, c.body)})
		assertInvalid(t, fetchError(t, newFetcher(t), ociSpec(reg.Push(t, "a:1", skill(t))), anonymous), c.want)
	}
}

func TestOCIFollowsATokenServiceAndBlobRedirects(t *testing.T) {
	certificate, root := front.SelfSigned(t, "registry.test", "auth.test", "cdn.registry.test")
	reg := registry.Start(t, registry.Options{
		Options:  front.Options{Hostname: "registry.test", Certificate: certificate},
		Username: "ann", Password: "hunter2",
		TokenService: &front.Options{Hostname: "auth.test", Certificate: certificate},
		BlobStore:    &front.Options{Hostname: "cdn.registry.test", Certificate: certificate},
	})
	fetcher, spec := artifact.Fetcher{Transport: front.Transport(t, root)}, ociSpec(reg.Push(t, "a:1", skill(t)))

	for _, creds := range []artifact.Credentials{{Username: "ann", Password: "hunter2"}, {DockerConfig: reg.DockerConfig()}} {
		assert.Equal(t, listing{"SKILL.md": "644 genuine"}, mustFetch(t, fetcher, spec, creds))
	}
	assertAskedWithoutCredentials(t, reg.BlobStore)

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), reg.DockerConfig(), 0o600))
	t.Setenv("DOCKER_CONFIG", dir)
	for _, creds := range []artifact.Credentials{anonymous, {DockerConfig: registry.DockerConfig("other.test", "ann", "hunter2")}} {
		assertStatus(t, fetchError(t, fetcher, spec, creds), reg.TokenService.Host, http.StatusUnauthorized)
	}
}

func TestOCINamesTheHostThatARedirectLedToButNotItsSignature(t *testing.T) {
	reg := registry.Start(t, registry.Options{BlobStore: new(answering("/", http.StatusForbidden, "expired"))})
	spec := ociSpec(reg.Push(t, "a:1", skill(t)))

	err := fetchError(t, newFetcher(t), spec, anonymous)
	assertStatus(t, err, reg.BlobStore.Host, http.StatusForbidden)
	assert.NotContains(t, err.Error(), "presigned")

	reg.BlobStore.Stop()
	err = fetchError(t, newFetcher(t), spec, anonymous)
	assert.ErrorContains(t, err, reg.BlobStore.Host)
	assert.NotContains(t, err.Error(), "presigned")
}

func TestOCIUsesPlainHTTPOnlyForListedRegistries(t *testing.T) {
	for _, hostname := range []string{"registry.test", "registry.localhost"} {
		reg := registry.Start(t, registry.Options{Options: front.Options{Hostname: hostname}})
		fetcher, spec := newFetcher(t), ociSpec(reg.Push(t, "a:1", skill(t)))
		assert.ErrorContains(t, fetchError(t, fetcher, spec, anonymous), "--insecure-registry "+reg.Host)
		assert.Empty(t, reg.Requests())

		fetcher.InsecureRegistries = []string{hostname}
		assert.Contains(t, mustFetch(t, fetcher, spec, anonymous), "SKILL.md")
	}
}
