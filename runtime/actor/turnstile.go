package actor

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// longestTurn is how long one start can keep others waiting.
const longestTurn = time.Second

// turnstile lets a few sandboxes be built at a time. Each is bound by the processor, so more at once only make them all
// late, and gVisor's idle threads then spin for longer.
type turnstile chan struct{}

func newTurnstile() turnstile { return make(turnstile, 2*runtime.GOMAXPROCS(0)) }

// enter waits for a turn, which ends by itself if leave is not called soon. leave can be repeated.
func (t turnstile) enter(ctx context.Context) (leave func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	end := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, end)
	return func() {
		timer.Stop()
		end()
	}, nil
}
