package runsc

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAScopeIsInItsCallersSliceAndStopsAfterItsUnit(t *testing.T) {
	units := map[string]bool{}
	for own, want := range map[cgroup][2]string{
		"":                            {"system.slice", "sluice.service"},
		"system.slice/agents.service": {"system.slice", "sluice.service agents.service"},
		"user.slice/user-1000.slice/session-3.scope":                       {"user-1000.slice", "sluice.service session-3.scope"},
		"user.slice/user-1000.slice/user@1000.service/app.slice/vte.scope": {"user-1000.slice", "sluice.service user@1000.service"},
	} {
		s := scopeFor("sluice-1", own)
		assert.Equal(t, want, [2]string{s.slice, s.before}, own)
		assert.NotEqual(t, s.unit, scopeFor("sluice-2", own).unit)
		units[s.unit] = true
	}
	assert.Len(t, units, 4, "a daemon joins no scope that has another unit's slice or order")
}
