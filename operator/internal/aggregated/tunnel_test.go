package aggregated

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/remote"
	"github.com/sluice-dev/sluice/operator/streams"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// waiting is a service whose Exec lasts until it is cancelled.
type waiting struct {
	servicev1.UnimplementedSluiceHandler
	started chan string
}

func (waiting) GetUsage(context.Context, *servicev1.GetUsageRequest) (*servicev1.GetUsageResponse, error) {
	return &servicev1.GetUsageResponse{}, nil
}

func (w waiting) Exec(ctx context.Context, stream *connect.BidiStream[servicev1.ExecRequest, workerv1.ExecResponse]) error {
	first, err := stream.Receive()
	w.started <- first.GetStart().GetName()
	err = errors.Join(err, stream.Send(&workerv1.ExecResponse{Response: &workerv1.ExecResponse_Started_{Started: &workerv1.ExecResponse_Started{}}}))
	<-ctx.Done()
	return err
}

func TestACallOpensItsOwnPathThroughAChangeOfLeaderAndClosesIt(t *testing.T) {
	service, closed := waiting{started: make(chan string, 1)}, make(chan string, 1)
	_, handler := servicev1.NewSluiceHandler(service)
	var attempts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch attempts.Add(1) {
		case 1:
			refuse(w, apierrors.NewForbidden(schema.GroupResource{Resource: "service"}, "v1", os.ErrPermission))
		case 2:
			http.NotFound(w, req)
		case 3:
			http.Error(w, "service unavailable", http.StatusServiceUnavailable)
		default:
			tunnel(handler)(w, req)
			closed <- req.URL.Path
		}
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]", server.URL), 0o600))
	cluster, err := remote.Load(kubeconfig, "c")
	require.NoError(t, err)

	_, err = cluster.Control.Usage(t.Context(), "")
	assert.True(t, failure.Is(err, codes.PermissionDenied), err)
	_, err = cluster.Control.Usage(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, streams.ServicePath, <-closed)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = cluster.Control.Exec(ctx, "team", "a1", &workerv1.ExecRequest_Start{})
	require.NoError(t, err)
	assert.Equal(t, "a1", <-service.started)
	cancel()
	assert.Equal(t, streams.Root+"/namespaces/team/actors/a1/exec", <-closed)

	_, err = cluster.Control.Service.ListAuditLogs(t.Context(), &servicev1.ListAuditLogsRequest{Ref: &servicev1.ObjectRef{Kind: "Actor", Name: "../a2"}})
	assert.True(t, failure.Is(err, codes.InvalidArgument), err)
}
