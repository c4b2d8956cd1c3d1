package image

import (
	"bufio"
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
)

// dripping returns a layer of ten bytes, served over an in-memory connection with a pause before each.
func dripping(pause time.Duration, connections *int) layer {
	return layer{open: func(ctx context.Context) (io.ReadCloser, error) {
		*connections++
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			_, _ = http.ReadRequest(bufio.NewReader(server))
			fmt.Fprint(server, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n")
			for range 10 {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
					fmt.Fprint(server, "x")
				}
			}
		}()
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return client, nil }}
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
	synctest.Test(t, func(t *testing.T) {
		path, connections := filepath.Join(t.TempDir(), "layer"), 0
		assert.NoError(t, download(t.Context(), dripping(stallTimeout/2, &connections), path, &meter{}))
		assert.Equal(t, 1, connections)

		connections = 0
		assert.ErrorIs(t, download(t.Context(), dripping(2*stallTimeout, &connections), path, &meter{}), errStalled)
		assert.Equal(t, downloadAttempts, connections)
	})
}
