package main

import (
	"context"
	"sync/atomic"
	"time"
)

// progress times calls that run together and so wait for each other. One times out only if none has succeeded for the timeout.
type progress struct {
	timeout time.Duration
	latest  atomic.Pointer[time.Time]
}

func (p *progress) run(ctx context.Context, call func(context.Context) error) (stalled bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- call(ctx) }()
	for left := p.timeout; left > 0; left = p.left() {
		select {
		case err := <-done:
			if now := time.Now(); err == nil {
				p.latest.Store(&now)
			}
			return false, err
		case <-time.After(left):
		}
	}
	cancel()
	err = <-done
	return err != nil, err
}

func (p *progress) left() time.Duration {
	if latest := p.latest.Load(); latest != nil {
		return p.timeout - time.Since(*latest)
	}
	return 0
}
