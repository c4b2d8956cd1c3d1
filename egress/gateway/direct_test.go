package gateway_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/dns"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
)

var direct = policy.Rule{Direct: true}

func TestDirectCarriesAnyProtocolToAnyAddressOnOnePort(t *testing.T) {
	w := newWorld(t)
	w.place("private.test", "10.1.2.3")
	w.https("private.test:443", both, hello)
	w.greeter("10.1.2.4:443")
	w.http("plain.test:443", h1, hello)
	w.https("other.test:8443", both, hello)
	a := w.actor(direct)

	assert.Equal(t, "10.1.2.3", a.lookup("private.test"))
	assert.Equal(t, "hello", a.client(h2).get("https://private.test").text)
	assert.Equal(t, "private.test", a.lastRecord().Host)
	assert.Equal(t, "hello", a.client(h1).get("http://plain.test:443").text)
	speaksFirst := a.dial("10.1.2.4:443")
	assert.Equal(t, "hi\n", speaksFirst.line())
	speaksFirst.requireEchoes()
	a.client(h1).get("https://other.test:8443").requireRefused(t, http.StatusForbidden, audit.NoRule)

	a.install()
	speaksFirst.requireClosed()
}

func TestDirectDialsTheAddressWhereTheServerNameLeadsElsewhere(t *testing.T) {
	w := newWorld(t)
	w.place("endpoint.test", "10.1.2.3")
	w.https("endpoint.test:443", h1, hello)
	w.resolver.Set("endpoint.test", "203.0.113.200")
	a := w.actor(direct)

	conn := tls.Client(a.dial("10.1.2.3:443").Conn, &tls.Config{ServerName: "endpoint.test", RootCAs: w.roots})
	assert.Equal(t, "hello", newWire(t, conn).get("endpoint.test", "/").text)
	assert.Equal(t, "10.1.2.3", a.lastRecord().Host)
}

func TestDirectLeavesACredentialInForceAndTheGuardInPlace(t *testing.T) {
	own := netip.MustParseAddr("10.9.9.9")
	w := newWorld(t)
	w.gateway.RefuseAddresses([]netip.Addr{own})
	api := w.https("api.test:443", h1, hello)
	a := w.actor(direct, withToken)
	a.client(h1).get("https://api.test")
	assert.Equal(t, "Bearer "+secretValue, api.last(t).Header.Get("Authorization"))

	before := w.dials()
	for _, addr := range []string{own.String(), "169.254.7.7", dns.Synthetic("forgotten.test").String()} {
		a.dial(addr + ":443").send("\x00any bytes\n").requireClosed()
		assert.Equal(t, audit.AddressRefused, a.lastRecord().Cause, addr)
	}
	assert.Equal(t, before, w.dials())
}

func TestDirectKeepsARefusedNameFromTheUpstreamProxy(t *testing.T) {
	l := listen(t)
	w := newWorld(t, func(cfg *gateway.Config) { cfg.UpstreamProxy = mustURL(t, "http://"+l.Addr().String()) })
	asked := serveProxy(w, l)
	w.gateway.RefuseAddresses([]netip.Addr{netip.MustParseAddr("10.9.9.9")})
	w.place("own.test", "10.9.9.9")
	w.place("private.test", "10.1.2.3")
	a := w.actor(direct)
	// No origin is behind the names, so how the handshake ends says nothing.
	greet := func(host string) {
		_ = tls.Client(a.dial(a.lookup(host)+":443").Conn, &tls.Config{ServerName: host, RootCAs: w.roots}).HandshakeContext(t.Context())
	}

	greet("own.test")
	assert.Empty(t, asked)
	for _, host := range []string{"private.test", "unknown.test"} {
		greet(host)
		assert.Equal(t, "CONNECT "+host+":443 ", receive(t, asked))
	}
}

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
