package logarchive

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/blob"
)

// leastOutputBytes is what the smallest copy of output counts for, which bounds their number too.
const leastOutputBytes = 64 << 10

// trimOutput removes the copies that were uploaded longest ago, until the rest fit.
func (a *Archive) trimOutput(ctx context.Context, dir string) error {
	copies, err := blob.ListAll(ctx, a.Bucket, dir)
	slices.SortFunc(copies, func(x, y blob.Info) int { return x.Modified.Compare(y.Modified) })
	excess := -a.outputLimit
	for _, c := range copies {
		excess += max(c.Size, leastOutputBytes)
	}
	for _, c := range copies {
		if excess > 0 && err == nil && writerOf(c) != a.Writer {
			// A copy under another key stays, and is discounted so that no newer one goes in its place.
			excess, err = excess-max(c.Size, leastOutputBytes), ignoreWrongKey(a.Bucket.Delete(ctx, c.Key))
		}
	}
	return err
}

func ignoreWrongKey(err error) error {
	if errors.Is(err, blob.ErrWrongKey) {
		return nil
	}
	return err
}

// trimAudit condenses the oldest copies until all fit. It removes none, since a flood on one worker must not take away
// the protected records of another. The condensed copies share the bounds of one log's protected records.
func (a *Archive) trimAudit(ctx context.Context, dir string) error {
	copies, err := blob.ListAll(ctx, a.Bucket, dir)
	slices.SortFunc(copies, func(x, y blob.Info) int { return timeOf(x).Compare(timeOf(y)) })
	excess := -a.auditLimit
	for _, c := range copies {
		excess += c.Size
	}
	var firsts auditlog.Firsts
	for _, c := range copies {
		if excess > 0 && err == nil && writerOf(c) != a.Writer {
			var saved int64
			saved, err = a.condense(ctx, c, &firsts)
			excess -= saved
		}
	}
	return err
}

func (a *Archive) condense(ctx context.Context, c blob.Info, firsts *auditlog.Firsts) (saved int64, err error) {
	var lines [][]byte
	if err := a.merge(ctx, []blob.Info{c}, func(line []byte) error {
		lines = append(lines, line)
		return nil
	}); err != nil {
		return 0, ignoreWrongKey(err)
	}
	lines, changed := auditlog.Condense(lines, firsts)
	if !changed {
		return 0, nil
	}
	content, err := compress(func(each func([]byte) error) error {
		for _, line := range lines {
			if err := each(line); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return c.Size - int64(len(content)), blob.Write(ctx, a.Bucket, c.Key, content)
}
