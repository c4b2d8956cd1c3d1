package logarchive

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/blob"
)

const (
	// parallelUploads bounds the compressed copies that are in memory.
	parallelUploads = 4
	// lastUploadTimeout bounds how long a worker that is stopping tries to reach the bucket.
	lastUploadTimeout = 2 * time.Minute
	expiryInterval    = time.Hour
)

// lastUploadRetry does not grow, because a stopping worker may be killed at any moment.
var lastUploadRetry = backoff.Policy{First: time.Second, Max: time.Second}

func (a *Archive) run(ctx context.Context) {
	defer close(a.stopped)
	var expired time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(a.Interval):
		}
		err := a.uploadChanges(ctx)
		if time.Since(expired) >= min(a.Retention, expiryInterval) {
			expired, err = time.Now(), errors.Join(err, a.expire(ctx))
		}
		if err != nil && ctx.Err() == nil {
			a.Logger.Error("the logs in the snapshot store are behind, and will be tried again", "error", err)
		}
	}
}

// Close uploads what has changed since the last round. Nothing may write to the logs any more.
func (a *Archive) Close() error {
	a.stop()
	<-a.stopped
	ctx, cancel := context.WithTimeout(context.Background(), lastUploadTimeout)
	defer cancel()
	err := lastUploadRetry.Retry(ctx, func() error {
		err := a.uploadChanges(ctx)
		if err != nil {
			a.Logger.Warn("the last upload of the logs has failed", "error", err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the newest logs are not in the snapshot store, and go with this worker's disk: %w", err)
	}
	return nil
}

// uploadChanges is one round. It returns the first error, and one log's failure holds up no other.
func (a *Archive) uploadChanges(ctx context.Context) error {
	logs, err := a.Logs()
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var uploads errgroup.Group
	uploads.SetLimit(parallelUploads)
	current, attempted := map[string]string{}, map[string]bool{}
	for _, log := range logs {
		name, stamp := log.Files[0], stampOf(log.Files)
		before, known := a.uploaded[name]
		changed := !known || before != stamp
		if changed && log.ID != "" {
			attempted[log.ID] = true
		}
		uploads.Go(func() error {
			if changed {
				if err := a.upload(ctx, log); err != nil {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			current[name] = stamp
			return nil
		})
	}
	err, a.uploaded = uploads.Wait(), current
	return errors.Join(err, a.purgeOvertaken(ctx, attempted))
}

// purgeOvertaken repeats the purge of the ids that have gone from the worker while they were being uploaded.
func (a *Archive) purgeOvertaken(ctx context.Context, ids map[string]bool) error {
	if len(ids) == 0 {
		return nil
	}
	logs, err := a.Logs()
	if err != nil {
		return err
	}
	for _, log := range logs {
		delete(ids, log.ID)
	}
	for id := range ids {
		err = errors.Join(err, a.Purge(ctx, id))
	}
	return err
}

// stampOf returns a text that changes whenever the files do.
func stampOf(files []string) string {
	var stamp strings.Builder
	for _, file := range files {
		_ = filepath.WalkDir(file, func(_ string, entry fs.DirEntry, missing error) error { // It is given no error.
			if missing == nil {
				if info, err := entry.Info(); err == nil {
					fmt.Fprintln(&stamp, info.Size(), info.ModTime().UnixNano())
				}
			}
			return nil
		})
	}
	return stamp.String()
}

func (a *Archive) upload(ctx context.Context, log Log) error {
	var owner auditlog.Owner
	var created time.Time
	content, err := compress(func(each func([]byte) error) (err error) {
		owner, created, err = log.Read(ctx, each)
		return err
	})
	switch {
	case err != nil:
		return err
	case !log.Audit:
		dir := path.Join(outputDir, log.ID)
		if err := blob.Write(ctx, a.Bucket, path.Join(dir, a.Writer), content); err != nil {
			return err
		}
		return a.trimOutput(ctx, dir)
	case owner == auditlog.Owner{}:
		return nil
	}
	// What leads to the copy's removal comes first.
	key := ownerKey(owner)
	if log.ID != "" {
		err = blob.Write(ctx, a.Bucket, path.Join(idsDir, log.ID, key), nil)
	} else {
		err = a.markDeleted(ctx, key, log.Deleted)
	}
	if err == nil {
		err = blob.Write(ctx, a.Bucket, path.Join(auditDir, key, stampName(created)+"."+a.Writer), content)
	}
	if err != nil {
		return err
	}
	return a.trimAudit(ctx, path.Join(auditDir, key))
}

// compress returns a copy of the lines that read gives.
func compress(read func(each func(line []byte) error) error) ([]byte, error) {
	var content bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&content, gzip.BestSpeed) // The level is valid.
	err := read(func(line []byte) error {
		_, err := fmt.Fprintf(packer, "%s\n", line)
		return err
	})
	err = errors.Join(err, packer.Close())
	return content.Bytes(), err
}
