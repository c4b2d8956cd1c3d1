package gateway_test

import (
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
)

func TestAnUpstreamObeysTheProxyTheRootsAndTheGuard(t *testing.T) {
	l, w := listen(t), newWorld(t)
	asked := serveProxy(w, l)
	upstream, err := gateway.NewUpstream(gateway.Config{
		Resolver: w.resolver.Addr, UpstreamCA: w.ca.PEM, Dial: w.dial, UpstreamProxy: mustURL(t, "http://"+l.Addr().String()), NoProxy: ".corp.test",
	})
	require.NoError(t, err)
	t.Cleanup(upstream.CloseIdleConnections)
	client := browser{&http.Client{Transport: upstream}, t}
	w.https("llm.test:443", both, hello)
	assert.Equal(t, "hello", client.get("https://llm.test").text)
	assert.Contains(t, receive(t, asked), "CONNECT llm.test:443")

	w.place("loopback.corp.test", "127.0.0.1")
	w.place("own.corp.test", "10.9.9.9")
	upstream.RefuseAddresses([]netip.Addr{netip.MustParseAddr("10.9.9.9")})
	for _, url := range []string{"http://loopback.corp.test:" + loopbackSite(t), "https://own.corp.test"} {
		_, err := client.Get(url) //nolint:bodyclose // There is no response.
		var failed *gateway.Error
		require.ErrorAs(t, err, &failed, url)
		assert.Equal(t, audit.AddressRefused, failed.Cause, url)
	}
}
