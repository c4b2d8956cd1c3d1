package gateway_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
)

func newFetcher(w *world) (browser, *actor) {
	records := &actor{t: w.t}
	fetcher := w.gateway.Fetcher("/skills/a", records.record)
	w.t.Cleanup(fetcher.CloseIdleConnections)
	return browser{&http.Client{Transport: fetcher}, w.t}, records
}

func TestTheFetcherNeedsNoPolicyAndRecordsEachHop(t *testing.T) {
	w := newWorld(t)
	w.place("blobs.test", "10.0.0.9")
	w.https("registry.test:443", both, http.RedirectHandler("http://blobs.test/b?signature=x", http.StatusFound).ServeHTTP)
	blobs := w.http("blobs.test:80", h1, hello)
	client, records := newFetcher(w)
	assert.Equal(t, "hello", client.get("https://Registry.test/v2/").text)
	assert.Empty(t, blobs.last(t).Header.Get("Accept-Encoding"))

	got := records.audited()
	require.Len(t, got, 2)
	assert.Equal(t, http.StatusFound, got[0].Status)
	assert.Equal(t, "registry.test", got[0].Host)
	assert.Equal(t, audit.Record{
		Time: got[1].Time, Protocol: audit.HTTP, Verdict: audit.Allowed, Host: "blobs.test", Port: 80,
		Method: "GET", Path: "/b", Status: 200, Artifact: "/skills/a",
	}, got[1])
}

func TestTheFetchersErrorsCarryTheirCause(t *testing.T) {
	w := newWorld(t)
	w.addrOf("down.test")
	w.place("local.test", "127.0.0.1")
	w.http("plain.test:443", h1, hello)
	w.https("short.test:443", h1, func(rw http.ResponseWriter, _ *http.Request) { rw.Header().Set("Content-Length", "9") })
	client, records := newFetcher(w)
	for host, want := range map[string]audit.Cause{
		"absent.test": audit.DNSFailure, "down.test": audit.Unreachable, "local.test": audit.AddressRefused,
		"plain.test": audit.TLSFailure, "short.test": audit.Unreachable, "127.1": audit.Malformed,
	} {
		resp, err := client.Get("https://" + host + "/")
		if err == nil {
			_, err = io.ReadAll(resp.Body)
			require.NoError(t, resp.Body.Close())
		}
		var failed *gateway.Error
		require.ErrorAs(t, err, &failed, host)
		assert.Equal(t, want, failed.Cause, host)
		assert.Equal(t, host, failed.Host)
		assert.Equal(t, want, records.lastRecord().Cause, host)
	}
}
