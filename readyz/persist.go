package readyz

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
)

// The pauses of a check that goes on without a time-out.
const (
	slowestProbe   = time.Second
	firstHookRetry = time.Second
	lastHookRetry  = 30 * time.Second
)

// WaitUntilPassed is Wait with no time-out: it returns once the check has passed or ctx has ended. failed is told of
// each attempt that did not pass. The longer it takes, the less often it tries.
func WaitUntilPassed(ctx context.Context, check Check, failed func(error)) {
	attempt := patiently(check)
	for begun := time.Now(); ; {
		tried := time.Now()
		err := attempt(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		failed(err)
		sleep(ctx, max(pause(time.Since(begun), time.Since(tried)), min(time.Since(begun)/400, slowestProbe)))
	}
}

// CallUntilPassed is WaitUntilPassed for a hook. It waits for an answer however long that takes, so the workload gets
// the hook again only after it has failed.
func CallUntilPassed(ctx context.Context, hook Check, failed func(error)) {
	for begun, waits := time.Now(), (backoff.Policy{First: firstHookRetry, Max: lastHookRetry}).Start(); ; {
		err := hook.Probe.attempt(ctx, hook.Target)
		if err == nil || ctx.Err() != nil {
			return
		}
		failed(err)
		if errors.Is(err, ErrNoConnection) {
			sleep(ctx, min(minPause+time.Since(begun)/400, slowestProbe))
			continue
		}
		sleep(ctx, waits.NextBackOff())
	}
}
