package logarchive

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/blob"
)

const (
	parallelDownloads = 8
	// listTimeout keeps a bucket that hangs from holding up the logs that workers have themselves.
	listTimeout = 8 * time.Second
)

// Reader reads the copies of all writers but some.
type Reader struct {
	archive *Archive
	except  []string
}

// Except returns a reader that leaves out the writers whose own logs the caller reads.
func (a *Archive) Except(writers []string) Reader { return Reader{a, writers} }

// Output calls each for every line of an id's output, oldest first.
func (r Reader) Output(ctx context.Context, id string, each func(line []byte) error) error {
	return r.read(ctx, []string{path.Join(outputDir, id)}, each)
}

// Audit is Output for audit records.
func (r Reader) Audit(ctx context.Context, id string, each func(line []byte) error) error {
	dir := path.Join(idsDir, id)
	links, err := r.list(ctx, dir)
	if err != nil {
		return err
	}
	var dirs []string
	for _, link := range links {
		dirs = append(dirs, path.Join(auditDir, strings.TrimPrefix(link.Key, dir+"/")))
	}
	return r.read(ctx, dirs, each)
}

// AuditOf is Audit for one object, deleted or not. With no UID that is the newest with the name.
func (r Reader) AuditOf(ctx context.Context, owner auditlog.Owner, each func(line []byte) error) error {
	entries, err := r.List(ctx, owner)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return auditlog.ErrNoLog
	}
	owner.UID = entries[len(entries)-1].UID
	return r.read(ctx, []string{path.Join(auditDir, ownerKey(owner))}, each)
}

// List is auditlog.Store.List, with an entry for each copy.
func (r Reader) List(ctx context.Context, owner auditlog.Owner) (entries []auditlog.Entry, err error) {
	key := nameKey(owner)
	if owner.UID != "" {
		key = ownerKey(owner)
	}
	// In this order, a copy that is being removed is not taken for a live object's.
	marks, err := r.list(ctx, path.Join(deletedDir, key))
	if err != nil {
		return nil, err
	}
	deletions := map[string]time.Time{}
	for _, mark := range marks {
		if first, ok := deletions[ownerKeyOf(mark)]; !ok || timeOf(mark).Before(first) {
			deletions[ownerKeyOf(mark)] = timeOf(mark)
		}
	}
	copies, err := r.list(ctx, path.Join(auditDir, key))
	for _, c := range copies {
		uid, invalid := hex.DecodeString(strings.TrimPrefix(path.Base(ownerKeyOf(c)), "u"))
		entry := auditlog.Entry{UID: string(uid), Created: timeOf(c), Deleted: deletions[ownerKeyOf(c)]}
		if !entry.Deleted.IsZero() {
			entry.Expires = entry.Deleted.Add(r.archive.Retention)
		}
		if invalid == nil && !slices.Contains(r.except, writerOf(c)) && (entry.Deleted.IsZero() || time.Now().Before(entry.Expires)) {
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b auditlog.Entry) int { return a.Created.Compare(b.Created) })
	return entries, err
}

func (r Reader) list(ctx context.Context, dir string) ([]blob.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	return blob.ListAll(ctx, r.archive.Bucket, dir)
}

func (r Reader) read(ctx context.Context, dirs []string, each func([]byte) error) error {
	// A log that has changed its owner, as one that two revisions share does, is all in its writer's last copy.
	latest := map[string]blob.Info{}
	for _, dir := range dirs {
		copies, err := r.list(ctx, dir)
		if err != nil {
			return err
		}
		for _, c := range copies {
			if other, ok := latest[writerOf(c)]; !slices.Contains(r.except, writerOf(c)) && (!ok || timeOf(c).After(timeOf(other))) {
				latest[writerOf(c)] = c
			}
		}
	}
	return r.archive.merge(ctx, slices.Collect(maps.Values(latest)), each)
}

// cursor is the next line of a copy. It has none at the end.
type cursor struct {
	name string
	rest *bufio.Reader
	line []byte
	time time.Time
}

func (c *cursor) advance() error {
	for {
		line, err := c.rest.ReadBytes('\n')
		if c.line = nil; errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var stamped struct {
			Time time.Time `json:"time"`
		}
		// A crash may have cut a line short.
		if json.Unmarshal(line, &stamped) == nil {
			c.line, c.time = line[:len(line)-1], stamped.Time
			return nil
		}
	}
}

// merge calls each for the lines of the copies, oldest first. A damaged copy is left out, and hides no other. Nor
// does a copy under another key, whose error comes after the lines of the rest.
func (a *Archive) merge(ctx context.Context, copies []blob.Info, each func([]byte) error) error {
	skip := func(c *cursor, err error) {
		if err != nil {
			a.Logger.Error("a copy of a log in the snapshot store is damaged", "object", c.name, "error", err)
		}
	}
	cursors := make([]*cursor, len(copies))
	wrongKeys := make([]error, len(copies))
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(parallelDownloads)
	for i, object := range copies {
		c := &cursor{name: object.Key}
		cursors[i] = c
		downloads.Go(func() error {
			content, err := blob.Read(ctx, a.Bucket, c.name)
			switch {
			case errors.Is(err, blob.ErrNotFound):
				return nil
			case errors.Is(err, blob.ErrWrongKey):
				wrongKeys[i] = err
				return nil
			case errors.Is(err, blob.ErrDamaged):
				skip(c, err)
				return nil
			case err != nil:
				return err
			}
			lines, err := gzip.NewReader(bytes.NewReader(content))
			if err == nil {
				c.rest = bufio.NewReader(lines)
				err = c.advance()
			}
			skip(c, err)
			return nil
		})
	}
	if err := downloads.Wait(); err != nil {
		return err
	}
	for {
		if cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return c.line == nil }); len(cursors) == 0 {
			return cmp.Or(wrongKeys...)
		}
		oldest := slices.MinFunc(cursors, func(x, y *cursor) int { return x.time.Compare(y.time) })
		if err := each(oldest.line); err != nil {
			return err
		}
		skip(oldest, oldest.advance())
	}
}
