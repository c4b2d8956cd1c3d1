package image_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/cloudmock"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func storeIn(t *testing.T, mock *cloudmock.Cloud) testStore {
	return newStore(t, image.Options{Proxy: mock.Proxy, UpstreamCA: mock.RootPEM})
}

func publicApp(t *testing.T) *front.Server {
	reg := registry.Start(t, registry.Options{})
	reg.Push(t, "app:1", versioned(t, "1"))
	return reg.Server
}

// installHelper writes a Docker configuration, and a credential helper that is this shell script.
func installHelper(t *testing.T, config, helper, script string) {
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(config), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(bin, "docker-credential-"+helper), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

func assertShownNothing(t *testing.T, server *front.Server) {
	require.NotEmpty(t, server.Requests())
	for _, request := range server.Requests() {
		assert.Empty(t, request.Header.Get("Authorization"))
	}
}

func TestACloudsRegistryIsReadWithTheMachinesOrThePodsIdentity(t *testing.T) {
	hosts := cloudmock.Registries(t, publicApp(t))
	for name, c := range map[string]struct {
		become func(*cloudmock.Cloud, *testing.T)
		hosts  []string
	}{
		"machine":          {func(*cloudmock.Cloud, *testing.T) {}, []string{cloudmock.ECR, cloudmock.ArtifactRegistry, cloudmock.ACR}},
		"EKS Pod Identity": {(*cloudmock.Cloud).UsePodIdentity, []string{cloudmock.ECR}},
		"web identity":     {(*cloudmock.Cloud).UseWebIdentity, []string{cloudmock.ECR, cloudmock.ACR}},
	} {
		t.Run(name, func(t *testing.T) {
			mock := cloudmock.Start(t, hosts)
			c.become(mock, t)
			for _, host := range c.hosts {
				assert.Equal(t, "1", read(t, storeIn(t, mock).mustPull(t, host+"/app:1"), "version"))
			}
		})
	}
}

func TestARefusalSaysWhyTheCloudIdentityWasNotTried(t *testing.T) {
	mock := cloudmock.Start(t, cloudmock.Registries(t, publicApp(t)))
	mock.RemoveMachineIdentity(t)
	for host, want := range map[string]string{
		cloudmock.ECR: "AWS identity: found no AWS credentials", cloudmock.ArtifactRegistry: "Google Cloud identity", cloudmock.ACR: "Azure identity",
	} {
		err := storeIn(t, mock).pullError(t, host+"/app:1", image.PullOptions{})
		assert.ErrorContains(t, err, host+" refused access")
		assert.ErrorContains(t, err, want)
	}
}

func TestTheCloudIdentityIsNotSoughtForPublicImagesOrOtherHosts(t *testing.T) {
	app := cloudmock.Relay(t, publicApp(t))
	private := front.BasicAuth("ann", "hunter2", app)
	mock := cloudmock.Start(t, map[string]http.Handler{"gcr.io": app, "notgcr.io": private, cloudmock.ECR + ".example.test": private})
	store := storeIn(t, mock)

	store.mustPull(t, "gcr.io/app:1")
	for _, host := range []string{"notgcr.io", cloudmock.ECR + ".example.test"} {
		assert.ErrorContains(t, store.pullError(t, host+"/app:1", image.PullOptions{}), "refused access")
	}
	assert.Empty(t, mock.Metadata.Requests())
	assertShownNothing(t, mock.Public)
}

func TestTheCloudIdentityGoesToNoOtherTokenService(t *testing.T) {
	other := front.Start(t, front.Options{}, cloudmock.Challenge("tokens.test"))
	mock := cloudmock.Start(t, map[string]http.Handler{"gcr.io": cloudmock.Challenge("tokens.test"), "tokens.test": cloudmock.Relay(t, other)})

	err := storeIn(t, mock).pullError(t, "gcr.io/app:1", image.PullOptions{})
	assert.ErrorContains(t, err, "refused to show this machine's Google Cloud identity to https://tokens.test")
	assertShownNothing(t, other)
}

func TestACloudsHelperIsAskedOnlyAboutItsOwnRegistriesOrThoseItIsNamedFor(t *testing.T) {
	app := publicApp(t)
	other := front.Start(t, front.Options{}, front.BasicAuth("oauth2accesstoken", cloudmock.GoogleToken, cloudmock.Relay(t, app)))
	hosts := cloudmock.Registries(t, app)
	hosts["notgcr.io"] = cloudmock.Relay(t, other)
	mock := cloudmock.Start(t, hosts)
	mock.RemoveMachineIdentity(t)
	helper := fmt.Sprintf(`echo '{"Username": "oauth2accesstoken", "Secret": %q}'`, cloudmock.GoogleToken)

	store := storeIn(t, mock)
	installHelper(t, `{"credsStore": "gcr"}`, "gcr", helper)
	store.mustPull(t, cloudmock.ArtifactRegistry+"/app:1")
	assert.ErrorContains(t, store.pullError(t, "notgcr.io/app:1", image.PullOptions{}), "refused access")
	assertShownNothing(t, other)

	installHelper(t, `{"credsStore": "absent", "credHelpers": {"notgcr.io": "gcr"}}`, "gcr", helper)
	store.mustPull(t, "notgcr.io/app:1")
}

func TestAHelpersFailureIsNamedWithoutItsSecret(t *testing.T) {
	ref := registry.Start(t, registry.Options{Username: "ann", Password: "hunter2"}).Host + "/app:1"
	for script, want := range map[string]string{
		"echo 'run gcloud auth login' >&2; exit 1":                "docker-credential-fixture: exit status 1 run gcloud auth login)",
		`echo '{"Secret": "hunter2'`:                              "docker-credential-fixture is malformed)",
		"echo 'credentials not found in native keychain'; exit 1": "or set imagePullSecrets",
	} {
		store := newStore(t, image.Options{})
		installHelper(t, `{"credsStore": "fixture"}`, "fixture", script)
		err := store.pullError(t, ref, image.PullOptions{})
		assert.True(t, strings.HasSuffix(err.Error(), want), err.Error())
	}
}

func TestAHelperThatHangsEndsWithItsPull(t *testing.T) {
	store, started := newStore(t, image.Options{}), filepath.Join(t.TempDir(), "started")
	installHelper(t, `{"credsStore": "fixture"}`, "fixture", "touch "+started+"; exec sleep 600")
	ctx, cancel := context.WithCancel(t.Context())
	ref, result := publicApp(t).Host+"/app:1", make(chan error)
	go func() {
		_, err := store.Resolve(ctx, ref, image.Auth{})
		result <- err
	}()
	require.Eventually(t, func() bool { _, err := os.Stat(started); return err == nil }, time.Minute, time.Millisecond)
	cancel()
	assert.ErrorIs(t, <-result, context.Canceled)
}

func TestTokensManifestsAndBlobsAreAskedForAgain(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		var seen sync.Map
		failFirst := front.Options{Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if _, again := seen.LoadOrStore(r.Host+r.Method+r.URL.Path, true); again {
					next.ServeHTTP(w, r)
				} else {
					w.WriteHeader(status)
				}
			})
		}}
		reg := registry.Start(t, registry.Options{Options: failFirst, TokenService: &failFirst, BlobStore: &failFirst})
		assert.Equal(t, "1", read(t, newStore(t, image.Options{}).mustPull(t, reg.Push(t, "app:1", versioned(t, "1"))), "version"))
	}
}

func TestARegistryThatAsksForHoursIsAskedOnce(t *testing.T) {
	reg := front.Start(t, front.Options{}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			w.Header().Set("Retry-After", "21600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, reg.Host+"/app:1", image.PullOptions{}), "limits the rate of pulls")
	assert.Len(t, reg.Requests(), 2, "the ping and one request for the manifest")
}
