package retain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

const (
	sweepInterval = 10 * time.Minute
	sweepRetry    = 5 * time.Second
	// namesLogged bounds the orphans that one line of the log names.
	namesLogged = 10
)

// everything is the one key of the queue of sweeps.
var everything = store.Key{Kind: "Sweep", Name: "*"}

// SweepSoon asks for a sweep within seconds.
func (c *Collector) SweepSoon() { c.sweeps.AddAfter(everything, sweepRetry) }

// sweep works off the backlog and reports the orphans.
func (c *Collector) sweep(ctx context.Context, _ store.Key) error {
	defer c.sweeps.AddAfter(everything, sweepInterval)
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	found, err := c.Orphans.Names(ctx)
	if names := slices.Sorted(maps.Keys(found)); len(names) > 0 {
		c.Log.Warn("keeping orphans, which the store does not know: `sluice doctor` lists them, `sluice recover` makes actors of them, "+
			"and `sluice prune --orphans` deletes them", "count", len(names), "names", names[:min(len(names), namesLogged)])
	}
	errs := []error{err}
	for _, name := range c.Backlog.list() {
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
