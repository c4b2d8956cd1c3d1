package actor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/runtime/internal/guest"
)

func TestWhatCountsAsBusy(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		sandbox, guest time.Duration
		before, now    bool
		want           bool
	}{
		"a build":                              {sandbox: 5000 * ms, guest: 4900 * ms, want: true},
		"a build that has just ended":          {sandbox: 2000 * ms, guest: -60_000 * ms, want: true},
		"a build on a crowded machine":         {sandbox: 50 * ms, guest: 50 * ms, before: true, now: true, want: true},
		"a server's timers":                    {sandbox: 100 * ms, guest: 60 * ms},
		"a server caught at one of its timers": {sandbox: 100 * ms, guest: 60 * ms, now: true},
		"timers since a count of long ago":     {sandbox: 100 * ms, guest: 9000 * ms},
		"the workload's own work":              {sandbox: 5000 * ms},
	} {
		before := sample{at: time.Unix(0, 0), Activity: guest.Activity{CPU: time.Minute, Runnable: c.before}}
		now := sample{at: time.Unix(5, 0), sandboxCPU: c.sandbox, Activity: guest.Activity{CPU: time.Minute + c.guest, Runnable: c.now}}
		assert.Equal(t, c.want, busyBetween(before, now), name)
	}
}
