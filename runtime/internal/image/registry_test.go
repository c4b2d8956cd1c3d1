package image_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

// onLayer returns a registry that holds content as app:1 and gives downloads of its first layer to intercept.
func onLayer(t *testing.T, content v1.Image, intercept func(http.ResponseWriter, *http.Request, http.Handler)) *registry.Registry {
	t.Helper()
	manifest, err := content.Manifest()
	require.NoError(t, err)
	reg := registry.Start(t, registry.Options{Options: front.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, manifest.Layers[0].Digest.String()) {
				intercept(w, r, next)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}}})
	reg.Push(t, "app:1", content)
	return reg
}

// startProxy returns an HTTP proxy that finds every host on loopback.
func startProxy(t *testing.T) *url.URL {
	t.Helper()
	transport := front.Transport(t, nil)
	relay := &httputil.ReverseProxy{Transport: transport, Rewrite: func(*httputil.ProxyRequest) {}}
	proxy := front.Start(t, front.Options{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			relay.ServeHTTP(w, r)
			return
		}
		origin, err := transport.DialContext(r.Context(), "tcp", r.Host)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer origin.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(origin, client) }()
		_, _ = io.Copy(client, origin)
	}))
	return &url.URL{Scheme: "http", Host: proxy.Host}
}

func TestACachedTagNeedsNoNetworkButResolveAndRefreshAsk(t *testing.T) {
	store, reg := newStore(t, image.Options{}), registry.Start(t, registry.Options{})
	tag := reg.Host + "/team/app:1"
	first := reg.Push(t, "team/app:1", versioned(t, "first"))
	assert.Equal(t, first, store.mustPull(t, tag).Pinned)

	second := reg.Push(t, "team/app:1", versioned(t, "second"))
	requests := len(reg.Requests())
	assert.Equal(t, "first", read(t, store.mustPull(t, tag), "version"))
	assert.Len(t, reg.Requests(), requests)

	pinned, err := store.Resolve(t.Context(), tag, image.Auth{})
	require.NoError(t, err)
	assert.Equal(t, second, pinned)
	refreshed, err := store.Pull(t.Context(), tag, image.PullOptions{Refresh: true})
	require.NoError(t, err)
	refreshed.Release()

	reg.Stop()
	assert.Equal(t, "second", read(t, store.mustPull(t, tag), "version"))
	assert.Equal(t, "first", read(t, store.mustPull(t, first), "version"))
	assert.ErrorContains(t, store.pullError(t, reg.Host+"/other:1", image.PullOptions{}), "cannot reach "+reg.Host)
}

func TestAnIndexGivesThisMachinesPlatform(t *testing.T) {
	store, reg := newStore(t, image.Options{}), registry.Start(t, registry.Options{})
	s390x, riscv := ociimage.ForArchitecture(t, versioned(t, "a"), "s390x"), ociimage.ForArchitecture(t, versioned(t, "b"), "riscv64")
	pinned := reg.Push(t, "app:all", ociimage.Index(t, s390x, versioned(t, "native"), riscv))
	reg.Push(t, "app:others", ociimage.Index(t, s390x, riscv))

	pulled := store.mustPull(t, reg.Host+"/app:all")
	assert.Equal(t, "native", read(t, pulled, "version"))
	assert.Equal(t, pinned, pulled.Pinned, "a pin names the index, so that it serves every platform")
	assert.ErrorContains(t, store.pullError(t, reg.Host+"/app:others", image.PullOptions{}),
		"built for linux/s390x, linux/riscv64, but this machine is linux/"+runtime.GOARCH)
	assert.ErrorContains(t, store.pullError(t, reg.Host+"/app:none", image.PullOptions{}), "not found in "+reg.Host)
}

func TestPrivateRegistriesTakeSecretsThenDockerCredentials(t *testing.T) {
	for scheme, tokens := range map[string]*front.Options{"basic": nil, "token": {}} {
		t.Run(scheme, func(t *testing.T) {
			reg := registry.Start(t, registry.Options{
				Username: "ann", Password: "hunter2", TokenService: tokens, BlobStore: &front.Options{},
			})
			ref := reg.Push(t, "app:1", versioned(t, "private"))
			wrong := registry.DockerConfig(reg.Host, "ann", "wrong")
			secrets := func(configs ...[]byte) image.PullOptions {
				return image.PullOptions{Auth: image.Auth{DockerConfigs: configs}}
			}
			succeeds := func(store testStore, opts image.PullOptions) {
				pulled, err := store.Pull(t.Context(), ref, opts)
				require.NoError(t, err)
				defer pulled.Release()
				assert.Equal(t, "private", read(t, pulled, "version"))
			}
			configure := func(content []byte) {
				require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), content, 0o600))
			}

			store := newStore(t, image.Options{})
			remedy := `"docker login ` + reg.Host + `" or set imagePullSecrets`
			assert.ErrorContains(t, store.pullError(t, ref, secrets()), remedy)
			assert.ErrorContains(t, store.pullError(t, ref, secrets(wrong)), remedy)
			assert.ErrorContains(t, store.pullError(t, ref, secrets([]byte("{"))), "imagePullSecrets[0]: the Docker config is malformed")
			succeeds(store, secrets(wrong, reg.DockerConfig()))

			store = newStore(t, image.Options{})
			configure(reg.DockerConfig())
			succeeds(store, secrets(wrong))

			store = newStore(t, image.Options{})
			configure([]byte(`{"credsStore": "fixture"}`))
			assert.ErrorContains(t, store.pullError(t, ref, secrets()), "docker-credential-fixture")
			bin := t.TempDir()
			helper := "#!/bin/sh\nread -r host\necho '{\"Username\": \"ann\", \"Secret\": \"hunter2\"}'\n"
			require.NoError(t, os.WriteFile(filepath.Join(bin, "docker-credential-fixture"), []byte(helper), 0o700))
			t.Setenv("PATH", bin)
			succeeds(store, secrets())

			require.NotEmpty(t, reg.BlobStore.Requests())
			for _, request := range reg.BlobStore.Requests() {
				assert.Empty(t, request.Header.Get("Authorization"))
			}
		})
	}
}

func TestAnUnknownAuthorityNeedsUpstreamCA(t *testing.T) {
	certificate, root := front.SelfSigned(t)
	reg := registry.Start(t, registry.Options{Options: front.Options{Certificate: certificate}})
	ref := reg.Push(t, "app:1", versioned(t, "1"))

	assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, ref, image.PullOptions{}), "--upstream-ca")
	assert.Equal(t, "1", read(t, newStore(t, image.Options{UpstreamCA: root}).mustPull(t, ref), "version"))
	_, err := image.Open(t.TempDir(), image.Options{UpstreamCA: []byte("text")})
	assert.ErrorContains(t, err, "no PEM certificate")
}

func TestPlainHTTPBeyondLoopbackNeedsInsecureRegistry(t *testing.T) {
	proxy := startProxy(t)
	// go-containerregistry would fall back to plain HTTP by itself for the second name.
	for _, hostname := range []string{"registry.test", "registry.localhost"} {
		reg := registry.Start(t, registry.Options{Options: front.Options{Hostname: hostname}})
		ref := reg.Push(t, "app:1", versioned(t, "1"))

		err := newStore(t, image.Options{Proxy: proxy}).pullError(t, ref, image.PullOptions{})
		assert.ErrorContains(t, err, "speaks plain HTTP; if you trust the network, pass --insecure-registry "+reg.Host)
		assert.Empty(t, reg.Requests())

		store := newStore(t, image.Options{Proxy: proxy, InsecureRegistries: []string{reg.Host}})
		assert.Equal(t, "1", read(t, store.mustPull(t, ref), "version"))
	}
}

func TestARegistryCannotSubstituteContent(t *testing.T) {
	store := newStore(t, image.Options{})
	content := ociimage.FromLayers(t, v1.Config{}, ociimage.Tar(t, file{Name: "a", Content: "genuine"}))
	reg := onLayer(t, content, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		_, _ = w.Write(ociimage.Tar(t, file{Name: "a", Content: "forgery"}))
	})
	assert.ErrorContains(t, store.pullError(t, reg.Host+"/app:1", image.PullOptions{}), "digest mismatch")

	swapping := registry.Start(t, registry.Options{Options: front.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "/manifests/") {
				r.URL.Path = "/v2/app/manifests/other"
			}
			next.ServeHTTP(w, r)
		})
	}}})
	swapping.Push(t, "app:other", versioned(t, "other"))
	assert.ErrorContains(t, store.pullError(t, swapping.Push(t, "app:1", content), image.PullOptions{}), "digest mismatch")
}

func TestADownloadSurvivesAnOutageAndABrokenConnection(t *testing.T) {
	var attempts atomic.Int32
	reg := onLayer(t, versioned(t, "whole"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch attempts.Add(1) {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, r)
			w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
			_, _ = w.Write(whole.Body.Bytes()[:10])
		default:
			next.ServeHTTP(w, r)
		}
	})

	var last image.Progress
	pulled, err := newStore(t, image.Options{}).Pull(t.Context(), reg.Host+"/app:1",
		image.PullOptions{Progress: func(p image.Progress) { last = p }})
	require.NoError(t, err)
	defer pulled.Release()
	assert.Equal(t, "whole", read(t, pulled, "version"))
	assert.Positive(t, last.Bytes)
	assert.Equal(t, image.Progress{Image: reg.Host + "/app:1", Bytes: last.TotalBytes, TotalBytes: last.Bytes, Layers: 1, TotalLayers: 1}, last)
}

func TestARegistrysWordsStayText(t *testing.T) {
	reg := onLayer(t, versioned(t, "1"), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "one\n\x1b[2Jtwo", http.StatusTeapot)
	})
	assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, reg.Host+"/app:1", image.PullOptions{}), `one\n\x1b[2Jtwo`)
}
