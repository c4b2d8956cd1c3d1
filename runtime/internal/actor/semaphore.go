package actor

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// longestHold is how long one start can keep others waiting.
const longestHold = time.Second

// startSemaphore lets a few sandboxes be built at a time. Each is bound by the processor, so more at once only make them all
// late, and gVisor's idle threads then spin for longer.
type startSemaphore chan struct{}

func newStartSemaphore() startSemaphore { return make(startSemaphore, 2*runtime.GOMAXPROCS(0)) }

// enter waits for a slot, which is freed if leave is not called soon. leave can be repeated.
func (t startSemaphore) enter(ctx context.Context) (leave func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	end := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestHold, end)
	return func() {
		timer.Stop()
		end()
	}, nil
}
