package pgalloc

import (
	"sync/atomic"
	"time"
)

// toLoad is the size of the pages that a restore has found.
var toLoad atomic.Uint64

// OnDemandFor is how long a restored workload runs before more pages are loaded than those that it waits for. Loading many
// keeps all processors busy, and its first answer needs few.
func OnDemandFor() time.Duration {
	if toLoad.Load() < 64<<20 {
		return 0
	}
	return 100 * time.Millisecond
}

var demanded = make(chan struct{}, 1)

func noteDemand() {
	select {
	case demanded <- struct{}{}:
	default:
	}
}

// awaitDemand also returns now and then, for its caller to see whether it may go on.
func awaitDemand() {
	select {
	case <-demanded:
	case <-time.After(10 * time.Millisecond):
	}
}
