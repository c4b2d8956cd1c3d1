package policy_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
)

// TestMain fixes the defaults of rapid's flags, so that a run can be repeated. The command line still overrides them.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func some(items string) *rapid.Generator[[]string] {
	return rapid.SliceOfN(rapid.SampledFrom(list(items)), 0, 2)
}

var anyRule = rapid.Custom(func(t *rapid.T) policy.Rule {
	r := policy.Rule{
		Origin:    rapid.SampledFrom(list("https://a.x.test https://b.x.test https://*.x.test https://* * http://a.x.test tcp://b.x.test:443")).Draw(t, "origin"),
		ExpiresAt: rapid.SampledFrom([]time.Time{{}, now.Add(time.Hour), now}).Draw(t, "expiry"),
		Source:    rapid.SampledFrom(list("p q r")).Draw(t, "source"),
	}
	if !strings.HasPrefix(r.Origin, "tcp") {
		r.Methods, r.Paths = some("GET POST").Draw(t, "methods"), some("/a /a/b /ab").Draw(t, "paths")
	}
	if r.Origin == "https://a.x.test" && rapid.Bool().Draw(t, "credential") {
		r.Credentials = credential(rapid.SampledFrom(list("A B")).Draw(t, "header"), rapid.SampledFrom(list("s t")).Draw(t, "secret"))
	}
	return r
})

var anyRules = rapid.SliceOfN(anyRule, 0, 6)

// eachRequest calls f with every request that the generated rules can tell apart.
func eachRequest(f func(t policy.Target, method, path string)) {
	for _, t := range []policy.Target{{Protocol: audit.HTTPS, Port: 443}, {Protocol: audit.HTTP, Port: 80}, {Protocol: audit.HTTPS, Port: 8443}} {
		for _, t.Host = range list("a.x.test b.x.test c.x.test d.a.x.test") {
			for _, method := range list("GET POST PUT") {
				for _, path := range list("/ /a /a/b/c /ab /abc") {
					f(t, method, path)
				}
			}
		}
	}
}

// model restates the documented rules in the plainest way.
func model(rs rules, t policy.Target, method, path string) (allowed bool, credentials []policy.Credential) {
	_, suffix, _ := strings.Cut(t.Host, ".")
	exact := t.String()
	tcp := policy.Target{Protocol: audit.TCP, Host: t.Host, Port: t.Port}.String()
	for _, origin := range []string{tcp, exact, strings.Replace(exact, t.Host, "*."+suffix, 1), strings.Replace(exact, t.Host, "*", 1), "*"} {
		tier := slices.DeleteFunc(slices.Clone(rs), func(r policy.Rule) bool { return r.Origin != origin || r.ExpiresAt.Equal(now) })
		for _, r := range tier {
			under := slices.ContainsFunc(r.Paths, func(p string) bool { return strings.HasPrefix(path+"/", p+"/") })
			if (len(r.Methods) == 0 || slices.Contains(r.Methods, method)) && (len(r.Paths) == 0 || under) {
				allowed = true
				if len(r.Credentials) > 0 && !slices.Contains(credentials, r.Credentials[0]) {
					credentials = append(credentials, r.Credentials[0])
				}
			}
		}
		if len(tier) > 0 {
			break
		}
	}
	return allowed, credentials
}

func TestMatchingAgreesWithTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rs := anyRules.Draw(t, "rules")
		p, err := policy.New(1, rs)
		if err != nil {
			require.ErrorAs(t, err, new(*policy.ConflictError))
			return
		}
		eachRequest(func(target policy.Target, method, path string) {
			d := p.Request(target, method, path, now)
			allowed, credentials := model(rs, target, method, path)
			require.Equal(t, allowed, d.Allowed, "%s %s%s", method, target, path)
			require.ElementsMatch(t, credentials, d.Credentials)
			require.True(t, len(credentials) < 2 || len(credentials) == 2 && credentials[0].Header != credentials[1].Header, "one header has two values")
			require.True(t, !d.Allowed || p.Lookup(target.Host, now).Allowed, "an allowed host does not resolve")
			if conn := p.Connect(target, now); conn.Allowed && !conn.Intercepted && target.Protocol == audit.HTTPS {
				require.True(t, d.Allowed && len(d.Credentials) == 0, "a relay would bypass a rule")
			}
		})
	})
}

func TestOrderAndRepetitionNeverMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rs := anyRules.Draw(t, "rules")
		first, firstErr := policy.New(1, rs)
		second, secondErr := policy.New(1, rapid.Permutation(slices.Concat(rs, rs)).Draw(t, "shuffled"))
		require.Equal(t, firstErr, secondErr)
		require.Equal(t, first, second)
		if firstErr == nil {
			require.Equal(t, first, mustNew(t, first.Rules()...))
		}
	})
}

func TestExplicitRulesNeverNarrowPinnedAccess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pinned := rapid.SliceOfN(anyRule, 1, 2).Draw(t, "pinned")
		for i := range pinned {
			pinned[i].Pinned = true
		}
		merged, err := policy.New(1, slices.Concat(pinned, anyRules.Draw(t, "explicit")))
		if err != nil {
			require.ErrorAs(t, err, new(*policy.ConflictError))
			return
		}
		alone := mustNew(t, pinned...)
		eachRequest(func(target policy.Target, method, path string) {
			if before := alone.Request(target, method, path, now); before.Allowed {
				after := merged.Request(target, method, path, now)
				require.True(t, after.Allowed, "%s %s%s", method, target, path)
				require.Subset(t, after.Credentials, before.Credentials)
			}
		})
	})
}
