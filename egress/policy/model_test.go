package policy_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
)

func TestADirectRuleYieldsOnlyToRulesThatNameTheHost(t *testing.T) {
	p := mustNew(t,
		policy.Rule{Direct: true, Source: "direct"},
		policy.Rule{Origin: "https://*", Methods: list("GET"), Source: "any"},
		policy.Rule{Origin: "https://*.pkg.test", Methods: list("GET"), Source: "suffix"},
		policy.Rule{Origin: api, Credentials: credential("X-Key", "s"), Source: "key"},
		policy.Rule{Origin: "https://old.test", ExpiresAt: now, Source: "old"},
	)
	for url, want := range map[string]string{
		"https://other.test": "direct", "tcp://10.0.0.1:443": "direct", "http://other.test:443": "direct", "https://old.test": "direct",
		api: "key", "https://a.pkg.test": "suffix", "http://other.test": "", "https://other.test:8443": "",
	} {
		e, err := p.Explain("GET", url, now)
		require.NoError(t, err)
		assert.Equal(t, want, e.Rule, url)
		assert.Equal(t, want != "", e.Allowed, url)
	}
	assert.False(t, p.Connect(policy.Target{Protocol: audit.HTTPS, Host: "other.test", Port: 443}, now).PublicOnly)
	lookup := p.Lookup("any.name.test", now)
	assert.True(t, lookup.Allowed && !lookup.PublicOnly && !lookup.Opaque)
	assert.Equal(t, p.Rules(), mustNew(t, p.Rules()...).Rules())
}

func TestNoOriginStandsForADirectRuleOrAHop(t *testing.T) {
	direct := mustNew(t, policy.Rule{Direct: true}).Rules()[0]
	require.Error(t, policy.Rule{Origin: direct.Origin}.Validate())

	hop := policy.Rule{Origin: "http://models.test:8080", Credentials: credential("X-Caller", "s")}
	require.ErrorContains(t, hop.Validate(), "exact https origin")
	hop.Hop = &policy.Hop{Own: true}
	require.ErrorContains(t, hop.Validate(), "needs its address")
	hop.Hop.Address = netip.MustParseAddrPort("192.0.2.1:8080")
	require.NoError(t, hop.Validate())
	hop.Origin = "http://*.test:8080"
	require.ErrorContains(t, hop.Validate(), "exact http origin")
}
