package retain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	sweepInterval = 10 * time.Minute
	sweepRetry    = 5 * time.Second
	// namesLogged bounds the orphans that one line of the log names.
	namesLogged = 10
)

// SweepSoon asks for a sweep within seconds.
func (k *Keeper) SweepSoon() {
	select {
	case k.due <- struct{}{}:
	default:
	}
}

// sweepUntil works off the backlog and reports the orphans, now and from time to time.
func (k *Keeper) sweepUntil(ctx context.Context) {
	next := time.NewTimer(0)
	defer next.Stop()
	for retry, due := sweepRetry, k.due; ; {
		select {
		case <-ctx.Done():
			return
		case <-due:
			next.Reset(sweepRetry)
			// Further requests must not put this sweep off.
			due = nil
		case <-next.C:
			due = k.due
			if err := k.sweep(ctx); err != nil && ctx.Err() == nil {
				k.Log.Warn("will retry", "error", err)
				next.Reset(retry)
				retry = min(2*retry, sweepInterval)
			} else {
				next.Reset(sweepInterval)
				retry = sweepRetry
			}
		}
	}
}

func (k *Keeper) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	found, err := k.Orphans.Names(ctx)
	if names := slices.Sorted(maps.Keys(found)); len(names) > 0 {
		k.Log.Warn("keeping orphans, which the store does not know: `sluice doctor` lists them, `sluice recover` makes actors of them, "+
			"and `sluice prune --orphans` deletes them", "count", len(names), "names", names[:min(len(names), namesLogged)])
	}
	errs := []error{err}
	names, _ := k.Backlog.Names(ctx)
	for _, name := range names {
		// Its object may still be on its way out, and a golden build's id can be used again.
		if workerid.Referenced(k.Store, name) {
			continue
		}
		if err := k.retry(ctx, name); err == nil {
			k.Backlog.remove(name)
		} else if len(errs) < namesLogged {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, k.Backlog.save(ctx))...)
}

func (k *Keeper) retry(ctx context.Context, name string) error {
	if !workerid.IsSandbox(name) {
		return k.delete(ctx, name)
	}
	if err := k.Purge(ctx, &workerv1.TerminateRequest{Id: name, Purge: true}); err != nil {
		return fmt.Errorf("purge %s: %w", name, err)
	}
	return nil
}
