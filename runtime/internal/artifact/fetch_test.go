package artifact_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

type file = ociimage.File

// listing describes each entry of a directory by name: "MODE CONTENT", "MODE/" or "-> TARGET".
type listing map[string]string

var anonymous artifact.Credentials

func newFetcher(t *testing.T) artifact.Fetcher {
	return artifact.Fetcher{Transport: front.Transport(t, nil)}
}

func mustFetch(t *testing.T, fetcher artifact.Fetcher, spec artifact.Spec, creds artifact.Credentials) listing {
	t.Helper()
	parent := t.TempDir()
	dest := filepath.Join(parent, "dest")
	require.NoError(t, fetcher.Fetch(t.Context(), spec, creds, dest))
	found := list(t, parent)
	require.Equal(t, "755/", found["dest"])
	inside := list(t, dest)
	require.Len(t, found, len(inside)+1, "the fetch left something beside its destination")
	return inside
}

// fetchError checks that a fetch fails with one line and leaves nothing.
func fetchError(t *testing.T, fetcher artifact.Fetcher, spec artifact.Spec, creds artifact.Credentials) error {
	t.Helper()
	parent := t.TempDir()
	err := fetcher.Fetch(t.Context(), spec, creds, filepath.Join(parent, "dest"))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "\n")
	assert.Empty(t, list(t, parent))
	return err
}

func assertInvalid(t *testing.T, err error, want string) {
	t.Helper()
	var invalid *artifact.InvalidError
	if assert.ErrorAs(t, err, &invalid) {
		assert.Contains(t, invalid.Reason, want)
	}
}

func assertStatus(t *testing.T, err error, host string, status int) {
	t.Helper()
	var answer *artifact.StatusError
	if assert.ErrorAs(t, err, &answer) {
		assert.Equal(t, host, answer.Host)
		assert.Equal(t, status, answer.Status)
	}
}

func assertAskedWithoutCredentials(t *testing.T, server *front.Server) {
	t.Helper()
	assert.NotEmpty(t, server.Requests())
	for _, request := range server.Requests() {
		assert.Empty(t, request.Header.Get("Authorization"))
		assert.Empty(t, request.Header.Get("X-Amz-Security-Token"))
	}
}

func list(t *testing.T, dir string) listing {
	t.Helper()
	found := listing{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		name := path[len(dir)+1:]
		switch info.Mode().Type() {
		case fs.ModeDir:
			found[name] = fmt.Sprintf("%o/", uint32(info.Mode()&^fs.ModeDir))
		case fs.ModeSymlink:
			found[name], err = os.Readlink(path)
			found[name] = "-> " + found[name]
		default:
			var content []byte
			content, err = os.ReadFile(path)
			found[name] = fmt.Sprintf("%o %s", uint32(info.Mode()), content)
		}
		return err
	}))
	return found
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// publisher puts files on a server and returns their spec.
type publisher func(t *testing.T, files ...file) artifact.Spec

// forEachSource runs a test against a git server, a registry and an S3 server.
func forEachSource(t *testing.T, opts front.Options, test func(t *testing.T, publish publisher)) {
	t.Run("git", func(t *testing.T) {
		server, repos := gitserver.Start(t, gitserver.Options{Options: opts}), 0
		test(t, func(t *testing.T, files ...file) artifact.Spec {
			repos++
			repo := fmt.Sprintf("%d.git", repos)
			return gitSpec(server.RepoURL(repo), server.Commit(t, repo, files...))
		})
	})
	t.Run("oci", func(t *testing.T) {
		server := registry.Start(t, registry.Options{Options: opts})
		test(t, func(t *testing.T, files ...file) artifact.Spec {
			return ociSpec(server.Push(t, "skill:1", ociimage.New(t, v1.Config{}, files...)))
		})
	})
	t.Run("s3", func(t *testing.T) {
		server := s3server.Start(t, s3server.Options{Options: opts})
		test(t, func(t *testing.T, files ...file) artifact.Spec {
			return putObject(t, server, "skill.tar.gz", ociimage.Gzip(t, ociimage.Tar(t, files...)))
		})
	})
}

func TestEverySourceGivesTheSameDirectoryOverTLS(t *testing.T) {
	certificate, root := front.SelfSigned(t, "origin.test")
	forEachSource(t, front.Options{Hostname: "origin.test", Certificate: certificate}, func(t *testing.T, publish publisher) {
		fetcher := artifact.Fetcher{Transport: front.Transport(t, root)}
		spec := publish(t,
			file{Name: "README", Content: "top", Mode: 0o600},
			file{Name: "skills/a/run.sh", Content: "#!/bin/sh", Mode: 0o4700},
			ociimage.Symlink("skills/a/start", "run.sh"),
			ociimage.Symlink("skills/up", "../README"))

		assert.Equal(t, listing{
			"README": "644 top", "skills": "755/", "skills/a": "755/", "skills/a/run.sh": "755 #!/bin/sh",
			"skills/a/start": "-> run.sh", "skills/up": "-> ../README",
		}, mustFetch(t, fetcher, spec, anonymous))

		spec.Path = "./skills/a/"
		assert.Equal(t, listing{"run.sh": "755 #!/bin/sh", "start": "-> run.sh"}, mustFetch(t, fetcher, spec, anonymous))

		for path, want := range map[string]string{
			"skills":         `link "up" points to "../README", outside the mounted directory`,
			"skills/b":       `no directory "skills/b"`,
			"README":         `no directory "README"`,
			"skills/a/start": `no directory "skills/a/start"`,
		} {
			spec.Path = path
			assertInvalid(t, fetchError(t, fetcher, spec, anonymous), want)
		}
		assert.ErrorContains(t, fetchError(t, newFetcher(t), spec, anonymous), "unknown authority")
	})
}

func TestLimitsHoldForEverySource(t *testing.T) {
	forEachSource(t, front.Options{}, func(t *testing.T, publish publisher) {
		spec := publish(t, file{Name: "a", Content: strings.Repeat("a", 600)}, file{Name: "b/c/d", Content: strings.Repeat("d", 400)})
		fetcher := newFetcher(t)
		for limits, want := range map[artifact.Limits]string{
			{Bytes: 999}:        "more than the limit of 999 bytes",
			{Entries: 3}:        "more than the limit of 3 entries",
			{DownloadBytes: 50}: "download is larger than the limit of 50 bytes",
		} {
			fetcher.Limits = limits
			assertInvalid(t, fetchError(t, fetcher, spec, anonymous), want)
		}
		fetcher.Limits = artifact.Limits{Bytes: 1000, Entries: 4}
		assert.Len(t, mustFetch(t, fetcher, spec, anonymous), 4)
	})
}

type deniedError struct{}

func (*deniedError) Error() string { return "denied" }

func TestTransportErrorsStayReachableAtEveryRequest(t *testing.T) {
	certificate, root := front.SelfSigned(t, "origin.test")
	forEachSource(t, front.Options{Hostname: "origin.test", Certificate: certificate}, func(t *testing.T, publish publisher) {
		spec, next := publish(t, file{Name: "a"}), front.Transport(t, root)
		faults := map[string]roundTripper{
			"request": func(*http.Request) (*http.Response, error) { return nil, &deniedError{} },
			"body": func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if err == nil {
					resp.Body.Close()
					resp.Body = io.NopCloser(iotest.ErrReader(&deniedError{}))
				}
				return resp, err
			},
		}
		requests := 0
		failAfter := func(good int, fault roundTripper) artifact.Fetcher {
			requests = 0
			return artifact.Fetcher{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
				if requests++; requests > good {
					return fault(req)
				}
				return next.RoundTrip(req)
			})}
		}
		mustFetch(t, failAfter(0, next.RoundTrip), spec, anonymous)

		for good := range requests {
			for name, fault := range faults {
				err := fetchError(t, failAfter(good, fault), spec, anonymous)
				assert.ErrorAs(t, err, new(*deniedError), "%s %d", name, good+1)
				assert.NotErrorAs(t, err, new(*artifact.InvalidError))
			}
		}
	})
}

func TestFetchersRunAtOnceEachOnItsOwnTransport(t *testing.T) {
	forEachSource(t, front.Options{}, func(t *testing.T, publish publisher) {
		spec := publish(t, file{Name: "a"})
		denying := artifact.Fetcher{Transport: roundTripper(func(*http.Request) (*http.Response, error) { return nil, &deniedError{} })}
		var fetches sync.WaitGroup
		for range 4 {
			fetches.Go(func() {
				assert.NoError(t, newFetcher(t).Fetch(t.Context(), spec, anonymous, filepath.Join(t.TempDir(), "dest")))
			})
			fetches.Go(func() {
				assert.ErrorAs(t, denying.Fetch(t.Context(), spec, anonymous, filepath.Join(t.TempDir(), "dest")), new(*deniedError))
			})
		}
		fetches.Wait()
	})
}

func TestCancellationEndsAFetchAndLeavesNothing(t *testing.T) {
	asked := make(chan struct{}, 8)
	hang := func(http.Handler) http.Handler {
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			asked <- struct{}{}
			<-r.Context().Done()
		})
	}
	forEachSource(t, front.Options{Wrap: hang}, func(t *testing.T, publish publisher) {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			<-asked
			cancel()
		}()
		parent := t.TempDir()

		err := newFetcher(t).Fetch(ctx, publish(t, file{Name: "a"}), anonymous, filepath.Join(parent, "dest"))

		assert.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, list(t, parent))
	})
}

func TestARedirectLoopEnds(t *testing.T) {
	loop := func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, r.URL.RequestURI(), http.StatusFound)
		})
	}
	forEachSource(t, front.Options{Wrap: loop}, func(t *testing.T, publish publisher) {
		assert.ErrorContains(t, fetchError(t, newFetcher(t), publish(t, file{Name: "a"}), anonymous), "redirects")
	})
}

func TestBadSpecsAreRefusedBeforeAnyRequest(t *testing.T) {
	fetcher := artifact.Fetcher{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		t.Errorf("requested %s", req.URL)
		return nil, &deniedError{}
	})}
	commit, sum := strings.Repeat("a", 40), strings.Repeat("b", 64)
	git := gitSpec("https://git.test/a.git", commit)
	s3 := func(endpoint, bucket, key, sha256 string) artifact.Spec {
		return artifact.Spec{S3: &artifact.S3{Endpoint: endpoint, Bucket: bucket, Key: key, SHA256: sha256}}
	}
	for _, c := range []struct {
		spec artifact.Spec
		want string
	}{
		{artifact.Spec{}, "exactly one"},
		{artifact.Spec{Git: git.Git, OCI: &artifact.OCI{}}, "exactly one"},
		{artifact.Spec{Git: git.Git, Path: "a/../.."}, "stay inside the artifact"},
		{gitSpec("https://git.test/a.git", "main"), "full commit ID"},
		{gitSpec("file:///srv/a.git", commit), "http or https URL"},
		{gitSpec("git@git.test:a.git", commit), "http or https URL"},
		{gitSpec("https://ann:hunter2@git.test/a.git", commit), "use secretRef"},
		{gitSpec("https://git.test/a.git?token=hunter2", commit), "no query"},
		{ociSpec("registry.test/a:latest"), "@sha256:DIGEST"},
		{ociSpec("oci:/srv/layout@sha256:" + sum), "HOST/REPOSITORY"},
		{s3("https://s3.test", "bucket", "key", "abc"), "s3.sha256"},
		{s3("https://s3.test", "a/b", "key", sum), "s3.bucket"},
		{s3("https://s3.test", "bucket", "dir/", sum), "s3.key"},
		{s3("https://s3.test/bucket", "bucket", "key", sum), "no path"},
	} {
		err := fetchError(t, fetcher, c.spec, anonymous)
		assertInvalid(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	assert.ErrorContains(t, fetchError(t, artifact.Fetcher{}, git, anonymous), "no transport")
	assert.ErrorIs(t, fetchError(t, fetcher, git, artifact.Credentials{AccessKeyID: "AKID", SecretAccessKey: "hunter2"}),
		artifact.ErrWrongCredentials)
	assert.ErrorIs(t, fetcher.Fetch(t.Context(), git, anonymous, t.TempDir()), fs.ErrExist)
}
