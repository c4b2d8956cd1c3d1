package retain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

const (
	sweepInterval = 10 * time.Minute
	sweepRetry    = 5 * time.Second
	// namesLogged bounds the orphans that one line of the log names.
	namesLogged = 10
)

// SweepSoon asks for a sweep within seconds.
func (c *Collector) SweepSoon() {
	select {
	case c.due <- struct{}{}:
	default:
	}
}

// sweepUntil works off the backlog and reports the orphans, now and from time to time.
func (c *Collector) sweepUntil(ctx context.Context) {
	retries := backoff.Policy{First: sweepRetry, Max: sweepInterval}.Start()
	for {
		// This sweep serves the requests made so far.
		select {
		case <-c.due:
		default:
		}
		wait := sweepInterval
		if err := c.sweep(ctx); err != nil && ctx.Err() == nil {
			c.Log.Warn("will retry", "error", err)
			wait = retries.NextBackOff()
		} else {
			retries.Reset()
		}
		if !c.awaitSweep(ctx, wait) {
			return
		}
	}
}

// awaitSweep returns after wait, or soon after the first request, and is false if ctx has ended.
func (c *Collector) awaitSweep(ctx context.Context, wait time.Duration) bool {
	for next, due := time.After(wait), c.due; ; next, due = time.After(sweepRetry), nil {
		select {
		case <-ctx.Done():
			return false
		case <-next:
			return true
		case <-due:
		}
	}
}

func (c *Collector) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	found, err := c.Orphans.Names(ctx)
	if names := slices.Sorted(maps.Keys(found)); len(names) > 0 {
		c.Log.Warn("keeping orphans, which the store does not know: `sluice doctor` lists them, `sluice recover` makes actors of them, "+
			"and `sluice prune --orphans` deletes them", "count", len(names), "names", names[:min(len(names), namesLogged)])
	}
	errs := []error{err}
	names, _ := c.Backlog.Names(ctx)
	for _, name := range names {
		// Its object may still be on its way out, and a golden build's id can be used again.
		if workerid.Referenced(c.Store, name) {
			continue
		}
		if err := c.retry(ctx, name); err == nil {
			c.Backlog.remove(name)
		} else if len(errs) < namesLogged {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, c.Backlog.save(ctx))...)
}

func (c *Collector) retry(ctx context.Context, name string) error {
	if !workerid.IsSandbox(name) {
		return c.delete(ctx, name)
	}
	if err := c.Workers.PurgeAgain(ctx, name); err != nil {
		return fmt.Errorf("purge %s: %w", name, err)
	}
	return nil
}
