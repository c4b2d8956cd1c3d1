package image

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice-dev/sluice/internal/httpretry"
	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// dripping returns a layer of ten bytes, served over an in-memory connection with a pause before each.
func dripping(t *testing.T, protocols *http.Protocols, pause time.Duration, requests *int) layer {
	listener := bufconn.Listen(1 << 16)
	server := &http.Server{Protocols: protocols, ReadHeaderTimeout: time.Hour}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "10")
		for range 10 {
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
				return
			case <-time.After(pause):
				fmt.Fprint(w, "x")
			}
		}
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	transport := &http.Transport{
		Protocols:   protocols,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
	}
	return layer{open: func(ctx context.Context) (io.ReadCloser, error) {
		*requests++
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://registry.test/", nil)
		if err != nil {
			return nil, err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		return resp.Body, nil
	}}
}

func TestASlowDownloadFinishesButAStalledOneIsGivenUp(t *testing.T) {
	for _, version := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", version), func(t *testing.T) {
			protocols := new(http.Protocols)
			protocols.SetHTTP1(version == 1)
			protocols.SetUnencryptedHTTP2(version == 2)
			synctest.Test(t, func(t *testing.T) {
				path, requests := filepath.Join(t.TempDir(), "layer"), 0
				assert.NoError(t, download(t.Context(), dripping(t, protocols, stallTimeout/2, &requests), path, diskspace.Disk(t.TempDir()), &meter{}))
				assert.Equal(t, 1, requests)

				requests = 0
				assert.ErrorIs(t, download(t.Context(), dripping(t, protocols, 2*stallTimeout, &requests), path, diskspace.Disk(t.TempDir()), &meter{}), errStalled)
				assert.Equal(t, downloadAttempts, requests)
			})
		})
	}
}

// busyOnce asks the first request to wait for longer than a registry may be silent.
type busyOnce struct{ requests int }

func (b *busyOnce) RoundTrip(*http.Request) (*http.Response, error) {
	if b.requests++; b.requests == 1 {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"75"}}, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestAWaitThatARegistryAsksForIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _, stop := watch(t.Context())
		defer stop()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://registry.test/", nil)
		require.NoError(t, err)
		resp, err := httpretry.Transport(&busyOnce{}).RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusOK, resp.StatusCode)
	})
}
