package main

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCallsTimeOutOnlyOnceNoneHasSucceededForTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := progress{timeout: time.Minute}, time.Now()
		var calls sync.WaitGroup
		for _, takes := range []time.Duration{50 * time.Second, 100 * time.Second, 150 * time.Second, time.Hour} {
			calls.Go(func() {
				stalled, err := p.run(t.Context(), func(ctx context.Context) error {
					select {
					case <-ctx.Done():
					case <-time.After(takes):
					}
					return ctx.Err()
				})
				assert.Equal(t, takes == time.Hour, stalled, takes)
				assert.Equal(t, stalled, err != nil, takes)
			})
		}
		calls.Wait()
		assert.Equal(t, 210*time.Second, time.Since(began))
	})
}
