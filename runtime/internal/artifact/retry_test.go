package artifact_test

import (
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

// rememberingFetcher counts its requests.
func rememberingFetcher(t *testing.T) (artifact.Fetcher, *atomic.Int64) {
	next, requests := front.Transport(t, nil), new(atomic.Int64)
	return artifact.Fetcher{Failures: &artifact.Failures{}, Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		requests.Add(1)
		return next.RoundTrip(req)
	})}, requests
}

func TestAFetchKeepsAReserveAndWaitsForRoom(t *testing.T) {
	forEachSource(t, front.Options{}, func(t *testing.T, publish publisher) {
		// It would fit in the 4 MiB that are free, but not beside the reserve of 1.6 MiB.
		spec, parent := publish(t, file{Name: "a", Content: strings.Repeat("a", 3<<20)}), t.TempDir()
		small := disk.Mount(t, parent, 32<<20)
		small.Fill(4 << 20)
		fetcher, requests := rememberingFetcher(t)
		for i := range 2 {
			err := fetcher.Fetch(t.Context(), spec, anonymous, filepath.Join(parent, "dest"))
			require.ErrorIs(t, err, syscall.ENOSPC)
			assert.ErrorAs(t, err, new(*fs.PathError), "it is the machine's fault")
			assert.Equal(t, i == 0, requests.Swap(0) > 0)
		}
		small.Free()
		assert.Empty(t, list(t, parent))
		assert.NoError(t, fetcher.Fetch(t.Context(), spec, anonymous, filepath.Join(parent, "dest")))
	})
}

func TestContentThatCannotBeUnpackedIsFetchedOnce(t *testing.T) {
	forEachSource(t, front.Options{}, func(t *testing.T, publish publisher) {
		spec := publish(t, file{Name: "a", Content: strings.Repeat("a", 2000)})
		fetcher, requests := rememberingFetcher(t)
		fetcher.Limits.Bytes = 1000
		for i := range 2 {
			assertInvalid(t, fetchError(t, fetcher, spec, anonymous), "limit of 1000 bytes")
			assert.Equal(t, i == 0, requests.Swap(0) > 0)
		}
	})
}

func TestAnObjectWithTheWrongChecksumIsFetchedAgain(t *testing.T) {
	server := s3server.Start(t, s3server.Options{})
	spec := putObject(t, server, "notes", []byte("pinned"))
	putObject(t, server, "notes", []byte("other"))
	fetcher, _ := rememberingFetcher(t)
	assertInvalid(t, fetchError(t, fetcher, spec, anonymous), "digest mismatch")
	putObject(t, server, "notes", []byte("pinned"))
	assert.Equal(t, listing{"notes": "644 pinned"}, mustFetch(t, fetcher, spec, anonymous))
}
