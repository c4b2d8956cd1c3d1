package records

import (
	"context"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	// archiveName is the name of no pod.
	archiveName = "(archive)"
	// describeTimeout leaves most of listTimeout for the archive's answer when a worker hangs.
	describeTimeout = 3 * time.Second
)

// WithArchive returns the workers and one more, which has the logs of all those that are gone or do not answer. It reads
// their copies in the snapshot store, through a worker that does answer. The result serves one stream.
func WithArchive(workers Workers) Workers {
	all := Workers{archiveName: &archive{workers: workers}}
	maps.Copy(all, workers)
	return all
}

// archive has only the calls that read logs. No sandbox runs there, so it gets no other.
type archive struct {
	workerv1.WorkerClient
	workers Workers

	asked sync.Once
	// reader is nil if no worker has an archive.
	reader workerv1.WorkerClient
	copies workerv1.Archive
}

// find chooses the reader, and leaves out the copies of the workers that answer, which have newer logs themselves.
func (a *archive) find(ctx context.Context) error {
	a.asked.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, describeTimeout)
		defer cancel()
		var mu sync.Mutex
		var asking sync.WaitGroup
		for _, worker := range a.workers {
			asking.Go(func() {
				if answer, err := worker.DescribeArchive(ctx, &workerv1.DescribeArchiveRequest{}); err == nil {
					mu.Lock()
					defer mu.Unlock()
					a.reader, a.copies.ExceptWriters = worker, append(a.copies.ExceptWriters, answer.GetWriter())
				}
			})
		}
		asking.Wait()
	})
	if a.reader == nil {
		return status.Error(codes.NotFound, "no worker that answers has a snapshot store")
	}
	return nil
}

// Logs implements workerv1.WorkerClient.
func (a *archive) Logs(ctx context.Context, request *workerv1.LogsRequest, options ...grpc.CallOption) (workerv1.Worker_LogsClient, error) {
	if err := a.find(ctx); err != nil {
		return nil, err
	}
	return a.reader.Logs(ctx, &workerv1.LogsRequest{Id: request.GetId(), Archive: &a.copies}, options...)
}

// Egress implements workerv1.WorkerClient.
func (a *archive) Egress(ctx context.Context, request *workerv1.EgressRequest, options ...grpc.CallOption) (workerv1.Worker_EgressClient, error) {
	if err := a.find(ctx); err != nil {
		return nil, err
	}
	return a.reader.Egress(ctx, &workerv1.EgressRequest{Id: request.GetId(), Owner: request.GetOwner(), Archive: &a.copies}, options...)
}

// ListAuditLogs implements workerv1.WorkerClient.
func (a *archive) ListAuditLogs(ctx context.Context, request *workerv1.ListAuditLogsRequest, options ...grpc.CallOption) (*workerv1.ListAuditLogsResponse, error) {
	if err := a.find(ctx); err != nil {
		return nil, err
	}
	return a.reader.ListAuditLogs(ctx, &workerv1.ListAuditLogsRequest{Owner: request.GetOwner(), Archive: &a.copies}, options...)
}
