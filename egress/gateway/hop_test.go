package gateway_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/internal/dns"
	"github.com/sluice-dev/sluice/egress/policy"
)

func TestOnlyTheHopReachesSluicesOwnModelGateway(t *testing.T) {
	const host, header = "models.test:8080", "Sluice-Caller"
	own := netip.MustParseAddrPort("10.9.9.9:41000")
	w := newWorld(t, func(cfg *gateway.Config) {
		cfg.OwnListeners, cfg.UpstreamProxy = []netip.AddrPort{own}, mustURL(t, "http://192.0.2.1:3128")
	})
	models := w.http(own.String(), h1, hello)
	hop := policy.Rule{
		Origin: "http://" + host, Pinned: true, Hop: &policy.Hop{Address: own, Own: true},
		Credentials: []policy.Credential{{Header: header, Secret: tokenKey}},
	}
	a := w.actor(hop, allow("http://"+host), allow("http://"+own.String()))

	assert.Equal(t, dns.Synthetic("models.test").String(), a.lookup("models.test"))
	conn := a.dial(host)
	forged := "POST /v1 HTTP/1.1\r\nHost: " + host + "\r\nsluice_caller: a\r\n" + header + ": b\r\nConnection: " + header + "\r\nContent-Length: 0\r\n\r\n"
	require.Equal(t, "hello", conn.send(forged).reply().text)
	assert.Equal(t, []string{secretValue}, models.last(t).Header.Values(header))
	assert.Empty(t, models.last(t).Header.Get("sluice_caller"))
	a.client(h1).do(a.client(h1).request(http.MethodTrace, "http://"+host, nil)).requireRefused(t, http.StatusForbidden, audit.MethodNotAllowed)
	a.client(h1).get("http://"+own.String()).requireRefused(t, http.StatusForbidden, audit.AddressRefused)
	assert.NotContains(t, fmt.Sprint(a.audited()), secretValue)

	a.install(allow("http://" + host))
	assert.NotEqual(t, http.StatusOK, conn.get(host, "/v1").StatusCode, "the hop's connection outlived the hop")

	hop.Hop = &policy.Hop{Address: own}
	a.install(hop)
	a.client(h1).get("http://"+host).requireRefused(t, http.StatusForbidden, audit.AddressRefused)
	assert.Len(t, models.requests(), 1)
}
