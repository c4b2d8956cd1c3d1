package actor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDemandIsTheLargestRecentBurst(t *testing.T) {
	var d demand
	now := time.Now()
	burst := func(starts int, after time.Duration) int {
		now = now.Add(after)
		for range starts {
			d.started(now)
		}
		d.refilled(true)
		return d.recent(now)
	}
	for range 10 {
		assert.Equal(t, 1, burst(1, time.Second), "the refills keep up with these")
	}
	assert.Equal(t, 20, burst(20, time.Second))
	assert.Equal(t, 20, burst(10, demandMemory-time.Second))
	assert.Equal(t, 20, burst(3, demandMemory-time.Second), "a burst of half the size has renewed it")
	assert.Equal(t, 3, burst(3, time.Second), "a smaller one has not")
	assert.Zero(t, burst(0, demandMemory))
}

func TestDemandGrowsWhileTheRefillsFallBehind(t *testing.T) {
	var d demand
	now := time.Now()
	for range 5 {
		d.started(now)
		d.started(now)
		d.refilled(false)
	}
	assert.Equal(t, 6, d.recent(now))
}

func TestStartsFarApartAreNoBurstThoughNothingIsRefilled(t *testing.T) {
	var d demand
	now := time.Now()
	for range 50 {
		now = now.Add(burstGap)
		d.started(now)
	}
	assert.Equal(t, 1, d.recent(now))
}
