package gateway_test

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
)

const service = "api.team.svc.cluster.local"

// pod returns a session of another gateway, which reaches this world only through the session's Network.
func (w *world) pod(nameservers []netip.AddrPort, rules ...policy.Rule) *actor {
	var err error
	w.gateway, err = gateway.New(gateway.Config{
		Authority: w.authority, UpstreamCA: w.ca.PEM, Resolver: deadServer(w.t),
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed },
	})
	require.NoError(w.t, err)
	return w.actorWith(func(cfg *gateway.SessionConfig) {
		cfg.Network = &gateway.Network{
			Dial: w.dial, Nameservers: append(nameservers, w.resolver.Addr),
			SearchDomains: []string{"team.svc.cluster.local", "svc.cluster.local", "cluster.local"},
		}
	}, rules...)
}

func deadServer(t testing.TB) netip.AddrPort {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer conn.Close()
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

// placeService gives a Service an address, which a client that dials its short names gets too. DNS knows only the full one.
func (w *world) placeService() (shortNames []string) {
	w.place(service, "10.96.0.7")
	shortNames = []string{"api", "api.team", "api.team.svc"}
	for _, name := range shortNames {
		w.addrs[name] = "10.96.0.7"
	}
	return shortNames
}

func TestAServicesShortNamesStandForItsFullName(t *testing.T) {
	w := newWorld(t)
	shortNames := w.placeService()
	plain, secure := w.http(service+":80", h1, hello), w.https(service+":443", both, hello)
	a := w.pod(nil, allow("http://"+service), policy.Rule{Origin: "https://" + service, Credentials: bearer})
	for _, name := range shortNames {
		assert.Equal(t, http.StatusOK, a.client(h1).get("http://"+name).StatusCode, name)
		assert.Equal(t, name, plain.last(t).Host)
		assert.Equal(t, service, a.lastRecord().Host)
		for _, v := range []version{h1, h2} {
			assert.Equal(t, http.StatusOK, a.client(v).get("https://"+name).StatusCode, name)
			assert.Equal(t, "Bearer "+secretValue, secure.last(t).Header.Get("Authorization"))
		}
	}
	for _, name := range []string{"ap", "api.other", "api.team.svc.cluster"} {
		a.dial(service+":80").get(name, "/").requireRefused(t, http.StatusForbidden, audit.NoRule)
	}
}

func TestARuleMayGiveAServicesShortName(t *testing.T) {
	w := newWorld(t)
	shortNames := w.placeService()
	w.http(service+":80", h1, hello)
	for _, name := range shortNames {
		a := w.pod(nil, allow("http://"+name))
		assert.Equal(t, "10.96.0.7", a.lookup(name))
		assert.Equal(t, http.StatusOK, a.client(h1).get("http://"+name).StatusCode, name)
	}
}

func TestARuleForAllHostsReachesNoServiceByItsShortName(t *testing.T) {
	w := newWorld(t)
	w.placeService()
	w.http(service+":80", h1, hello)
	w.http("example.test:80", h1, hello)
	a := w.pod(nil, allow("*"))
	a.client(h1).get("http://api").requireRefused(t, http.StatusForbidden, audit.AddressRefused)
	assert.Equal(t, http.StatusOK, a.client(h1).get("http://example.test").StatusCode)
	assert.Equal(t, "example.test", a.lastRecord().Host)
}

func TestASessionsNextNameServerAnswersForADeadOne(t *testing.T) {
	w := newWorld(t)
	w.placeService()
	a := w.pod([]netip.AddrPort{deadServer(t), deadServer(t)}, allow("http://"+service))
	assert.Equal(t, "10.96.0.7", a.lookup(service))
	assert.Contains(t, w.dials(), w.resolver.Addr.String())
}
