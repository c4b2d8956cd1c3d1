package snapshot_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/signer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/cloudmock"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

const googleLocation = "s3://state/team/a?endpoint=https://storage.googleapis.com"

func shareIn(t *testing.T, mock *cloudmock.Cloud, location string) *snapshot.Store {
	bucket, err := blob.OpenS3(location, blob.S3Options{ExtraRoots: mock.RootPEM, Proxy: http.ProxyURL(mock.Proxy)})
	require.NoError(t, err)
	store := open(t, t.TempDir())
	store.Share(blob.Encrypt(bucket, keys), 1<<20)
	return store
}

// inFrontOf checks a request's credentials with admit, and passes it to the real server under that one's key.
func inFrontOf(t *testing.T, server *s3server.Server, admit func(http.ResponseWriter, *http.Request) bool) http.Handler {
	relay := cloudmock.Relay(t, server.Server)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.Host, "state.") {
			r.URL.Path, r.URL.RawPath = "/state"+r.URL.Path, ""
		}
		if admit(w, r) {
			r.Host, r.Header = server.Host, http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}}
			relay.ServeHTTP(w, signer.SignV4(*r, "tester", "opensesame", "", "us-east-1"))
		}
	})
}

func refuse(w http.ResponseWriter, status int, code string) (admit bool) {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>"+code+"</Message></Error>")
	return false
}

// asGoogle answers as Cloud Storage does where that differs from S3.
func asGoogle(t *testing.T, server *s3server.Server, authorization string) map[string]http.Handler {
	handler := inFrontOf(t, server, func(w http.ResponseWriter, r *http.Request) bool {
		for name, values := range r.Header {
			if strings.HasPrefix(name, "X-Amz-Checksum-") || name == "X-Amz-Trailer" || strings.HasPrefix(values[0], "STREAMING-") ||
				r.Method == http.MethodPut && strings.HasPrefix(name, "If-") {
				return refuse(w, http.StatusBadRequest, "InvalidArgument")
			}
		}
		switch {
		case !strings.HasPrefix(r.Header.Get("Authorization"), authorization):
			return refuse(w, http.StatusForbidden, "AccessDenied")
		case r.URL.Query().Has("delete") || r.URL.Query().Has("location"):
			return refuse(w, http.StatusBadRequest, "InvalidArgument")
		case r.Method == http.MethodPut && r.Header.Get("Content-Length") == "":
			return refuse(w, http.StatusLengthRequired, "MissingContentLength")
		case r.Method == http.MethodDelete:
			if _, err := server.Client.StatObject(r.Context(), "state", strings.TrimPrefix(r.URL.Path, "/state/"), minio.StatObjectOptions{}); err != nil {
				return refuse(w, http.StatusNotFound, "NoSuchKey")
			}
		}
		return true
	})
	return map[string]http.Handler{"storage.googleapis.com": handler, "state.storage.googleapis.com": handler}
}

func assertKeepsSnapshots(t *testing.T, server *s3server.Server, newStore func() *snapshot.Store) {
	first, second := newStore(), newStore()
	publish(t, first, "a1", "abX", publish(t, first, "golden", "abc"))
	assertHolds(t, second, "a1", "abX")
	for _, store := range []*snapshot.Store{second, first} {
		require.NoError(t, store.Delete(t.Context(), "golden"))
		require.NoError(t, store.Delete(t.Context(), "a1"))
	}
	assert.Empty(t, objects(t, server, ""))
}

func TestABucketIsUsedWithThePodsOrTheMachinesRole(t *testing.T) {
	server := startS3(t)
	hosts := map[string]http.Handler{"s3.test": inFrontOf(t, server, func(w http.ResponseWriter, r *http.Request) bool {
		signed := strings.Contains(r.Header.Get("Authorization"), "Credential="+cloudmock.AccessKeyID+"/")
		return signed && r.Header.Get("X-Amz-Security-Token") != "" || refuse(w, http.StatusForbidden, "AccessDenied")
	})}
	for name, become := range map[string]func(*cloudmock.Cloud, *testing.T){
		"machine":          func(*cloudmock.Cloud, *testing.T) {},
		"EKS Pod Identity": (*cloudmock.Cloud).UsePodIdentity,
		"web identity":     (*cloudmock.Cloud).UseWebIdentity,
	} {
		t.Run(name, func(t *testing.T) {
			mock := cloudmock.Start(t, hosts)
			become(mock, t)
			assertKeepsSnapshots(t, server, func() *snapshot.Store {
				return shareIn(t, mock, "s3://state/team/a?region=us-east-1&endpoint=https://s3.test")
			})
		})
	}
}

func TestCloudStorageIsUsedWithATokenOrAnHMACKey(t *testing.T) {
	server := startS3(t)
	mock := cloudmock.Start(t, asGoogle(t, server, "Bearer "+cloudmock.GoogleToken))
	assertKeepsSnapshots(t, server, func() *snapshot.Store { return shareIn(t, mock, googleLocation) })

	mock = cloudmock.Start(t, asGoogle(t, server, "AWS4-HMAC-SHA256 Credential=GOOG1/"))
	t.Setenv("AWS_ACCESS_KEY_ID", "GOOG1")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	assertKeepsSnapshots(t, server, func() *snapshot.Store { return shareIn(t, mock, googleLocation) })
	assert.Empty(t, mock.Metadata.Requests())
}

func TestAnObjectThatCloudStorageCannotChangeYetIsTriedAfterASecond(t *testing.T) {
	var mu sync.Mutex
	var asked []time.Time
	mock := cloudmock.Start(t, map[string]http.Handler{"state.storage.googleapis.com": inFrontOf(t, startS3(t), func(w http.ResponseWriter, _ *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		asked = append(asked, time.Now())
		return len(asked) > 1 || refuse(w, http.StatusTooManyRequests, "SlowDown")
	})})
	require.NoError(t, shareIn(t, mock, googleLocation).Delete(t.Context(), "a1"))
	mu.Lock()
	defer mu.Unlock()
	assert.GreaterOrEqual(t, asked[1].Sub(asked[0]), time.Second)
}

func TestWithNoCredentialsNothingIsSentAndTheErrorNamesEachPlace(t *testing.T) {
	mock := cloudmock.Start(t, map[string]http.Handler{"s3.test": http.NotFoundHandler(), "state.storage.googleapis.com": http.NotFoundHandler()})
	fails := func(location string, want ...string) {
		_, err := shareIn(t, mock, location).Load(t.Context(), "a1")
		require.ErrorIs(t, err, snapshot.ErrUnavailable)
		for _, text := range want {
			assert.ErrorContains(t, err, text)
		}
	}
	const location = "s3://state?endpoint=https://s3.test"
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	fails(location, "AWS_EC2_METADATA_DISABLED")

	t.Setenv("AWS_EC2_METADATA_DISABLED", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.Metadata.URL+"/v1/credentials")
	fails(location, "EKS Pod Identity or ECS): 403")

	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "")
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	fails(location, "only half of a key")
	assert.Len(t, mock.Metadata.Requests(), 1, "the machine's role stood in for another identity")

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	mock.RemoveMachineIdentity(t)
	fails(location, "found no AWS credentials", "AWS_ACCESS_KEY_ID", "credentials file", "the machine's role: 404")
	fails(googleLocation, "found no Google Cloud identity", "AWS_ACCESS_KEY_ID")
	assert.Empty(t, mock.Public.Requests())
}
