package artifact_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/cloud"
	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/runtime/internal/oci"
	"github.com/sluice-dev/sluice/test/fixture/cloudmock"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

func fetcherIn(t *testing.T, mock *cloudmock.Cloud) artifact.Fetcher {
	return artifact.Fetcher{
		Transport: mock.Transport(t),
		OwnLogins: func() oci.OwnLogins { return oci.OwnLogins{Cloud: cloud.NewIdentity(mock.Transport(t))} },
	}
}

func TestAnOCIArtifactWithNoSecretIsReadWithTheCloudIdentity(t *testing.T) {
	reg := registry.Start(t, registry.Options{})
	path := strings.TrimPrefix(reg.Push(t, "a:1", skill(t)), reg.Host)
	mock := cloudmock.Start(t, cloudmock.Registries(t, reg.Server))

	wrong := artifact.Credentials{Username: "ann", Password: "wrong"}
	assertStatus(t, fetchError(t, fetcherIn(t, mock), ociSpec(cloudmock.ECR+path), wrong), cloudmock.ECR, http.StatusUnauthorized)
	assert.Empty(t, mock.Metadata.Requests(), "a Secret stands alone")

	for _, host := range []string{cloudmock.ECR, cloudmock.ArtifactRegistry, cloudmock.ACR} {
		assert.Equal(t, listing{"SKILL.md": "644 genuine"}, mustFetch(t, fetcherIn(t, mock), ociSpec(host+path), anonymous))
	}

	mock.RemoveMachineIdentity(t)
	err := fetchError(t, fetcherIn(t, mock), ociSpec(cloudmock.ECR+path), anonymous)
	assertStatus(t, err, cloudmock.ECR, http.StatusUnauthorized)
	assert.ErrorContains(t, err, "found no AWS credentials")
}

func TestAnExpiredDockerLoginDoesNotHideAPublicArtifact(t *testing.T) {
	reg := registry.Start(t, registry.Options{})
	path, relay := strings.TrimPrefix(reg.Push(t, "a:1", skill(t)), reg.Host), cloudmock.Relay(t, reg.Server)
	mock := cloudmock.Start(t, map[string]http.Handler{"gcr.io": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			relay.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	})})
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), registry.DockerConfig("gcr.io", "ann", "expired"), 0o600))

	assert.Equal(t, listing{"SKILL.md": "644 genuine"}, mustFetch(t, fetcherIn(t, mock), ociSpec("gcr.io"+path), anonymous))
	assert.Empty(t, mock.Metadata.Requests())
}

// The identity can read every actor's snapshots, and the artifact's author chooses the bucket and the endpoint.
func TestAnS3ArtifactNeverGetsTheCloudIdentity(t *testing.T) {
	refuse := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	mock := cloudmock.Start(t, map[string]http.Handler{"state.s3.amazonaws.com": refuse, "state.s3.us-east-1.amazonaws.com": refuse, "storage.googleapis.com": refuse})
	for _, endpoint := range []string{"", "https://storage.googleapis.com"} {
		spec := artifact.Spec{S3: &artifact.S3{Endpoint: endpoint, Bucket: "state", Key: "pages.img", SHA256: strings.Repeat("0", 64)}}
		assert.ErrorContains(t, fetchError(t, fetcherIn(t, mock), spec, anonymous), "check the artifact's secretRef")
	}
	assert.Empty(t, mock.Metadata.Requests())
	assertAskedWithoutCredentials(t, mock.Public)
}
