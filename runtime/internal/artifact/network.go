package artifact

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// network is the transport of one fetch. It enforces the download limit, and remembers how the latest request failed,
// because the git and S3 libraries reduce such errors to text.
type network struct {
	next     http.RoundTripper
	limit    int64
	received atomic.Int64

	mu      sync.Mutex
	failure error
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	// Checksums cover the stored bytes, even those of an object that is labelled Content-Encoding: gzip.
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := n.next.RoundTrip(req)
	n.record(err)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		n.record(newStatusError(req.URL, resp.StatusCode))
	}
	resp.Body = &meteredBody{resp.Body, n, req.URL.Host}
	return resp, nil
}

func (n *network) record(failure error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failure = failure
}

// lastFailure returns nil if the latest request has gone well so far.
func (n *network) lastFailure() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.failure
}

// expect refuses a download of known size before it begins.
func (n *network) expect(size int64) error {
	if size > n.limit-n.received.Load() {
		return n.overLimit()
	}
	return nil
}

func (n *network) overLimit() error {
	return &InvalidError{"the download is larger than the limit of " + byteSize(n.limit)}
}

type meteredBody struct {
	io.ReadCloser
	network *network
	host    string
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	switch {
	case b.network.received.Add(int64(n)) > b.network.limit:
		n, err = 0, b.network.overLimit()
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	default:
		err = fmt.Errorf("read from %s: %w", b.host, err)
	}
	b.network.record(err)
	return n, err
}

// boundedReader fails once more than a number of bytes have passed through it.
type boundedReader struct {
	r        io.Reader
	left     *int64
	exceeded error
}

func (b boundedReader) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if *b.left -= int64(n); *b.left < 0 {
		return 0, b.exceeded
	}
	return n, err
}

func byteSize(n int64) string {
	if n >= 1<<20 && n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
