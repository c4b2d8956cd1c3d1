package workerserver

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// stuckWorker answers a policy update only once it is released.
type stuckWorker struct {
	workerv1.UnimplementedWorkerServer
	release chan struct{}
}

func (w stuckWorker) ApplyPolicy(_ context.Context, req *workerv1.ApplyPolicyRequest) (*workerv1.ApplyPolicyResponse, error) {
	<-w.release
	return &workerv1.ApplyPolicyResponse{Version: req.GetPolicy().GetVersion()}, nil
}

func TestALocalPolicyUpdateEndsWithItsContext(t *testing.T) {
	stuck := stuckWorker{release: make(chan struct{})}
	client, req := &Local{server: stuck}, &workerv1.ApplyPolicyRequest{Policy: &workerv1.Policy{Version: 7}}
	overdue, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := client.ApplyPolicy(overdue, req)
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))

	close(stuck.release)
	response, err := client.ApplyPolicy(t.Context(), req)
	require.NoError(t, err)
	assert.EqualValues(t, 7, response.GetVersion())
}
