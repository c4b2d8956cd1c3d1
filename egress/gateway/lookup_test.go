package gateway_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
	names "github.com/sluice-dev/sluice/egress/internal/dns"
)

func TestADeniedLookupNeverLeaves(t *testing.T) {
	w := newWorld(t)
	a := w.actor(allow("https://api.test"), allow("https://*.pkg.test"))
	denied := []string{
		"bad.test", "data.api.test", "pkg.test", "a.b.pkg.test", "api.test.svc.cluster.local", `a\.b.pkg.test`, `\027[2j.pkg.test`, "*.pkg.test",
		"_mongodb._tcp.bad.test", "_data._tcp.api.test", "_mongodb._data.api.test", "data._mongodb._tcp.api.test",
		"_mongodb._tcp.data.api.test", "_data.api.test", "_dmarc._dmarc.api.test", "_mongodb._tcp.pkg.test", "_mongodb._tcp",
	}
	for _, network := range []string{"udp", "tcp"} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeSRV, dns.TypeHTTPS, dns.TypeANY, 999} {
			for _, name := range denied {
				msg := a.query(network, name, qtype)
				require.Equal(t, dns.RcodeNameError, msg.Rcode, name)
				assert.Empty(t, msg.Ns, "a denial must not be cached")
				r := a.lastRecord()
				assert.Equal(t, []string{name, dns.Type(qtype).String(), "denied"}, []string{r.Host, r.QueryType, string(r.Verdict)})
			}
		}
	}
	assert.Empty(t, w.resolver.Asked())
}

func TestAnAllowedNameGetsItsRealAddressAndNothingElse(t *testing.T) {
	w := newWorld(t)
	w.resolver.Set("api.test", "2001:db8::1", "198.51.100.1", "127.0.0.1")
	a := w.actor(allow("https://api.test"))
	for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeANY, dns.TypeNS, 999} {
		msg := a.query("udp", "api.test", qtype)
		assert.Equal(t, dns.RcodeSuccess, msg.Rcode)
		assert.Empty(t, msg.Answer)
	}
	assert.Empty(t, w.resolver.Asked())

	assert.Equal(t, "198.51.100.1", a.lookup("API.Test"))
	r := a.lastRecord()
	assert.Equal(t, audit.Record{
		Time: r.Time, Protocol: audit.DNS, Verdict: audit.Allowed, Host: "api.test", QueryType: "A",
		Address: "198.51.100.1", Rule: "https://api.test", PolicyVersion: 1,
	}, r)
}

func TestAnAddressThatCannotServeIsReplacedByASyntheticOne(t *testing.T) {
	w := newWorld(t, func(cfg *gateway.Config) { cfg.AllowCIDRs = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")} })
	a := w.actor(allow("*"), allow("https://exact.test"))
	for name, addr := range map[string]string{"six.test": "2001:db8::1", "local.test": "127.0.0.1", "link.test": "169.254.1.1", "inside.test": "10.0.0.1"} {
		w.resolver.Set(name, addr)
		assert.Equal(t, names.Synthetic(name).String(), a.lookup(name))
	}
	w.resolver.Set("exact.test", "10.0.0.1")
	assert.Equal(t, "10.0.0.1", a.lookup("exact.test"))
}

func TestAnUpstreamLookupFailureIsNoDenial(t *testing.T) {
	w := newWorld(t)
	w.resolver.Set("empty.test")
	w.resolver.Fail("broken.test")
	a := w.actor(allow("https://*.test"))
	for name, code := range map[string]int{"absent.test": dns.RcodeNameError, "empty.test": dns.RcodeNameError, "broken.test": dns.RcodeServerFailure} {
		assert.Equal(t, code, a.query("udp", name, dns.TypeA).Rcode)
		assert.Equal(t, audit.Failed, a.lastRecord().Verdict)
		assert.Equal(t, audit.DNSFailure, a.lastRecord().Cause)
	}
}

func TestALargeUpstreamAnswerFitsASmallDatagram(t *testing.T) {
	w := newWorld(t)
	var addrs []string
	for i := range 100 {
		addrs = append(addrs, fmt.Sprintf("198.51.100.%d", i+1))
	}
	w.resolver.Set("many.test", addrs...)
	msg := w.actor(allow("*")).query("udp", "many.test", dns.TypeA)
	assert.False(t, msg.Truncated)
	assert.Len(t, msg.Answer, 12)
}
