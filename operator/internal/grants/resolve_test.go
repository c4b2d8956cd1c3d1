package grants

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestVersionGrowsOnlyWhenAnActorMustBeTold(t *testing.T) {
	old := v1alpha1.Grants{
		Version:  5,
		Rules:    []v1alpha1.Grant{{Policy: "p", Destination: v1alpha1.Destination{Origin: "https://a.test"}}},
		Policies: []v1alpha1.ObservedPolicy{{Name: "p", UID: "u", Generation: 1, Since: 2}},
		Secrets:  []v1alpha1.ObservedSecret{{Name: "s", ResourceVersion: "1"}},
	}
	for name, c := range map[string]struct {
		change                func(*v1alpha1.Grants)
		inUse, version, since int64
	}{
		"nothing":                  {func(*v1alpha1.Grants) {}, 5, 5, 2},
		"a policy with same rules": {func(g *v1alpha1.Grants) { g.Policies[0].Generation++ }, 5, 5, 5},
		"a Secret no longer used":  {func(g *v1alpha1.Grants) { g.Secrets = nil }, 5, 5, 2},
		"a rule":                   {func(g *v1alpha1.Grants) { g.Rules[0].Methods = []string{"GET"} }, 5, 6, 2},
		"a rotated Secret":         {func(g *v1alpha1.Grants) { g.Secrets[0].ResourceVersion = "2" }, 5, 6, 2},
		"a deleted Secret":         {func(g *v1alpha1.Grants) { g.Secrets[0].ResourceVersion = "" }, 5, 6, 2},
		"withholding":              {func(g *v1alpha1.Grants) { g.Rules, g.Withheld = nil, &v1alpha1.Withheld{} }, 5, 6, 6},
		"a sandbox that is ahead":  {func(*v1alpha1.Grants) {}, 9, 10, 2},
	} {
		resolved := old.DeepCopy()
		c.change(resolved)
		next := advance(old, *resolved, c.inUse)
		assert.Equal(t, c.version, next.Version, name)
		assert.Equal(t, c.since, next.Policies[0].Since, name)
	}
}
