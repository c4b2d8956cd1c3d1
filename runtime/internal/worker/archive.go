package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/runtime/internal/logarchive"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// purgeTimeout keeps a bucket that hangs from holding up a deletion. The control plane asks again.
const purgeTimeout = 5 * time.Second

// openArchive returns nil unless the worker is to copy its logs to a shared store.
func (s *recordStore) openArchive(config Config) *logarchive.Archive {
	bucket := config.Host.Snapshots.Logs(config.Installation)
	if bucket == nil || config.LogUploadInterval <= 0 {
		return nil
	}
	return logarchive.Open(logarchive.Config{
		Bucket: bucket, Dir: s.dir, Logs: s.logs, Interval: config.LogUploadInterval, Retention: config.Audit.Retention, Logger: s.log,
	})
}

// logs lists what the archive copies.
func (s *recordStore) logs() (logs []logarchive.Log, _ error) {
	files, err := os.ReadDir(s.dir)
	outputs := map[string][]string{}
	for _, file := range files {
		if id, _, ok := strings.Cut(file.Name(), outputSuffix); ok {
			outputs[id] = append(outputs[id], filepath.Join(s.dir, file.Name()))
		}
	}
	for id, files := range outputs {
		logs = append(logs, logarchive.Log{ID: id, Files: files, Read: func(ctx context.Context, each func([]byte) error) (auditlog.Owner, time.Time, error) {
			records, release := s.acquire(id)
			defer release()
			return auditlog.Owner{}, time.Time{}, records.output.Read(ctx, false, each)
		}})
	}
	audits, auditErr := s.audit.All()
	for _, stored := range audits {
		logs = append(logs, logarchive.Log{
			ID: stored.ID, Deleted: stored.Deleted, Audit: true, Files: []string{stored.Dir},
			Read: func(ctx context.Context, each func([]byte) error) (auditlog.Owner, time.Time, error) {
				return s.audit.Export(ctx, stored, each)
			},
		})
	}
	return logs, errors.Join(err, auditErr)
}

// DescribeArchive implements workerv1.WorkerServer.
func (w *Worker) DescribeArchive(context.Context, *workerv1.DescribeArchiveRequest) (*workerv1.DescribeArchiveResponse, error) {
	if w.archive == nil {
		return nil, errNoArchive
	}
	return &workerv1.DescribeArchiveResponse{Writer: w.archive.Writer}, nil
}

var errNoArchive = status.Error(codes.FailedPrecondition, "this worker copies no logs to a snapshot store")

// readArchive calls read with the copies that a request asks for. Its error has a gRPC code.
func (w *Worker) readArchive(from *workerv1.Archive, read func(logarchive.Reader) error) error {
	if w.archive == nil {
		return errNoArchive
	}
	err := read(w.archive.Except(from.GetExceptWriters()))
	if errors.Is(err, auditlog.ErrNoLog) {
		return status.Error(codes.NotFound, err.Error())
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		w.log.Warn("a reader has missed the logs of earlier workers", "error", err)
	}
	return rpcError(err, codes.Internal)
}

// purgeArchive comes after the purge of the worker's own logs, so that no later round uploads them again.
func (w *Worker) purgeArchive(ctx context.Context, id string) error {
	if w.archive == nil {
		return nil
	}
	if err := w.archive.Purge(ctx, id); err != nil {
		return fmt.Errorf("delete the copies of the logs of %s: %w", id, err)
	}
	return nil
}
