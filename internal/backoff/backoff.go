// Package backoff owns how long Sluice waits before it tries again.
package backoff

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Policy doubles the wait after each failure in a row, from First up to Max.
type Policy struct {
	First, Max time.Duration
}

// Sequence yields the waits of one Policy from NextBackOff, and starts over at Reset. It is not safe for concurrent use.
type Sequence = backoff.ExponentialBackOff

// Start returns the waits, beginning with the first.
func (p Policy) Start() *Sequence {
	return &Sequence{InitialInterval: min(p.First, p.Max), MaxInterval: p.Max, Multiplier: 2}
}

// Delay returns the wait after a number of failures in a row, which is zero after none.
func (p Policy) Delay(failures int) (delay time.Duration) {
	// Any positive duration has reached its limit after 63 doublings.
	for waits := p.Start(); failures > 0 && delay < p.Max; failures = min(failures-1, 63) {
		delay = waits.NextBackOff()
	}
	return delay
}

// Retry calls try until it succeeds, returns an error marked with Permanent, or ctx ends. In the last case the error
// joins the cause of that with the last failure.
func (p Policy) Retry(ctx context.Context, try func() error) error {
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		last = try()
		return struct{}{}, last
	}, backoff.WithBackOff(p.Start()), backoff.WithMaxElapsedTime(0))
	if err != nil && !errors.Is(last, err) {
		return errors.Join(err, last)
	}
	return err
}

// Permanent makes Retry return err at once.
func Permanent(err error) error { return backoff.Permanent(err) }

// PerKey counts the failures in a row of each key. It is safe for concurrent use, and serves as the rate limiter of a
// Kubernetes work queue.
type PerKey[Key comparable] struct {
	Policy Policy

	mu       sync.Mutex
	failures map[Key]int
}

// When counts a failure, and returns the wait before the next try.
func (k *PerKey[Key]) When(key Key) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failures == nil {
		k.failures = map[Key]int{}
	}
	k.failures[key]++
	return k.Policy.Delay(k.failures[key])
}

// NumRequeues returns the failures in a row.
func (k *PerKey[Key]) NumRequeues(key Key) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.failures[key]
}

// Forget starts a key over, and frees its memory.
func (k *PerKey[Key]) Forget(key Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.failures, key)
}
