package actor

import "time"

const (
	// demandMemory is how long a burst of starts counts as recent.
	demandMemory = 5 * time.Minute
	// burstGap ends a burst, so that starts do not add up over hours in which nothing can be refilled.
	burstGap = 10 * time.Second
)

// demand is how far the starts from one snapshot have lately run ahead of the refills.
type demand struct {
	ahead     int
	lastStart time.Time
	// peak is the most that they have been ahead. It is kept for as long as they come at least half as far.
	peak   int
	peakAt time.Time
}

func (d *demand) started(now time.Time) {
	if now.Sub(d.lastStart) >= burstGap {
		d.ahead = 0
	}
	d.ahead, d.lastStart = d.ahead+1, now
	if d.peak = max(d.recent(now), d.ahead); 2*d.ahead >= d.peak {
		d.peakAt = now
	}
}

// refilled notes one refill. After one that fills the pool, no start is ahead.
func (d *demand) refilled(full bool) {
	if d.ahead = max(d.ahead-1, 0); full {
		d.ahead = 0
	}
}

func (d *demand) recent(now time.Time) int {
	if now.Sub(d.peakAt) >= demandMemory {
		return 0
	}
	return d.peak
}
