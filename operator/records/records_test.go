package records_test

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func clientOf(t *testing.T, api workerv1.WorkerServer) workerv1.WorkerClient {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	workerv1.RegisterWorkerServer(server, api)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return workerv1.NewWorkerClient(conn)
}

func forEver(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// sendSeconds sends a line for each of some seconds.
func sendSeconds(stream workerv1.Worker_LogsServer, seconds []int64) error {
	for _, second := range seconds {
		if err := stream.Send(&workerv1.LogEntry{Time: timestamppb.New(time.Unix(second, 0))}); err != nil {
			return err
		}
	}
	return nil
}

func readSeconds(t *testing.T, sandbox records.Sandbox, follow records.Follow) (seconds []int64, err error) {
	err = sandbox.Logs(t.Context(), follow, func(entry *workerv1.LogEntry) error {
		seconds = append(seconds, entry.GetTime().GetSeconds())
		return nil
	})
	return seconds, err
}

// archiving is a worker that can also read the copies of other writers' logs.
type archiving struct {
	workerv1.UnimplementedWorkerServer
	writer string
	lines  map[string][]int64
}

func (a archiving) DescribeArchive(context.Context, *workerv1.DescribeArchiveRequest) (*workerv1.DescribeArchiveResponse, error) {
	return &workerv1.DescribeArchiveResponse{Writer: a.writer}, nil
}

func (a archiving) Logs(request *workerv1.LogsRequest, stream workerv1.Worker_LogsServer) error {
	var seconds []int64
	for writer, lines := range a.lines {
		if copies := request.GetArchive(); copies == nil && writer == a.writer || copies != nil && !slices.Contains(copies.GetExceptWriters(), writer) {
			seconds = append(seconds, lines...)
		}
	}
	return sendSeconds(stream, slices.Sorted(slices.Values(seconds)))
}

func TestTheLogsOfWorkersThatAreGoneOrSilentShowOnceAndInOrder(t *testing.T) {
	lines := map[string][]int64{"gone": {1, 4}, "first": {2, 6}, "second": {3}, "silent": {5}}
	workers := records.Workers{
		"w1": clientOf(t, archiving{writer: "first", lines: lines}), "w2": clientOf(t, archiving{writer: "second", lines: lines}),
		"w3": clientOf(t, workerv1.UnimplementedWorkerServer{}),
	}
	for _, follow := range []records.Follow{nil, forEver} {
		seconds, err := readSeconds(t, records.Sandbox{ID: "a1", Current: "w1", Workers: records.WithArchive(workers)}, follow)
		require.NoError(t, err)
		assert.Equal(t, []int64{1, 2, 3, 4, 5, 6}, seconds)
	}
}

// scripted is a worker that answers the nth read of its log with reads[n], and then with end.
type scripted struct {
	workerv1.UnimplementedWorkerServer
	reads [][]int64
	count atomic.Int32
	end   func(ctx context.Context, follow bool) error
}

func (s *scripted) Logs(request *workerv1.LogsRequest, stream workerv1.Worker_LogsServer) error {
	if err := sendSeconds(stream, s.reads[s.count.Add(1)-1]); err != nil || s.end == nil {
		return err
	}
	return s.end(stream.Context(), request.GetFollow())
}

func TestFollowingLosesNoRecordAndRepeatsNone(t *testing.T) {
	for name, c := range map[string]struct {
		reads [][]int64
		want  []int64
	}{
		"a new record has an earlier time":    {[][]int64{{1, 5}, {1, 5, 3, 6}}, []int64{1, 5, 3, 6}},
		"the last one sent is not the newest": {[][]int64{{5, 3}, {5, 3, 4}}, []int64{5, 3, 4}},
		"those sent have been rotated away":   {[][]int64{{1, 2}, {3, 4}}, []int64{1, 2, 3, 4}},
	} {
		seconds, err := readSeconds(t, records.Sandbox{Workers: records.Workers{"w": clientOf(t, &scripted{reads: c.reads})}}, forEver)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, seconds, name)
	}
}

func TestWhatWasOnItsWayWhenAJobEndedIsStillSent(t *testing.T) {
	following := make(chan struct{})
	worker := &scripted{reads: [][]int64{{1}, {1, 2}, {1, 2, 3}}, end: func(ctx context.Context, follow bool) error {
		if !follow {
			return nil
		}
		close(following)
		return forEver(ctx)
	}}
	seconds, err := readSeconds(t, records.Sandbox{Current: "w", Workers: records.Workers{"w": clientOf(t, worker)}}, func(context.Context) error {
		<-following
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, []int64{1, 2, 3}, seconds)
}

func TestAStreamThatBreaksIsAnErrorAndNotAShorterLog(t *testing.T) {
	broken := func(context.Context, bool) error { return status.Error(codes.Unavailable, "transport is closing") }
	for _, sent := range [][]int64{nil, {1}} {
		_, err := readSeconds(t, records.Sandbox{Workers: records.Workers{"w": clientOf(t, &scripted{reads: [][]int64{sent}, end: broken})}}, nil)
		assert.True(t, failure.Is(err, codes.Unavailable), "%v", err)
	}
}

func (a archiving) ListAuditLogs(_ context.Context, request *workerv1.ListAuditLogsRequest) (*workerv1.ListAuditLogsResponse, error) {
	if request.GetArchive() == nil {
		return &workerv1.ListAuditLogsResponse{}, nil
	}
	return &workerv1.ListAuditLogsResponse{Logs: []*workerv1.AuditLog{{Uid: "old"}}}, nil
}

func (a archiving) Egress(_ *workerv1.EgressRequest, stream workerv1.Worker_EgressServer) error {
	return stream.Send(&workerv1.EgressRecord{Json: []byte("{}")})
}

func TestFollowingALogThatIsOnlyInTheArchiveEndsWithoutAnError(t *testing.T) {
	log, err := records.Owner{Workers: records.WithArchive(records.Workers{"w": clientOf(t, archiving{})})}.Newest(t.Context(), "old")
	require.NoError(t, err)
	var sent int
	assert.NoError(t, log.Sandbox.Egress(t.Context(), forEver, func(*workerv1.EgressRecord) error {
		sent++
		return nil
	}))
	assert.Equal(t, 1, sent)
}

// unreachable is a worker whose connection has broken.
type unreachable struct {
	workerv1.UnimplementedWorkerServer
}

func (unreachable) ListAuditLogs(context.Context, *workerv1.ListAuditLogsRequest) (*workerv1.ListAuditLogsResponse, error) {
	return nil, status.Error(codes.Unavailable, "transport is closing")
}

func TestALogIsNotCalledMissingWhenNoWorkerAnswers(t *testing.T) {
	for code, workers := range map[codes.Code]records.Workers{codes.Unavailable: {"w": clientOf(t, unreachable{})}, codes.NotFound: {}} {
		_, err := records.Owner{Workers: records.WithArchive(workers)}.Newest(t.Context(), "")
		assert.True(t, failure.Is(err, code), "want %s, got %v", code, err)
	}
}
