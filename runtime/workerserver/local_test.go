package workerserver

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// slowWorker takes a minute over each call, whatever becomes of its context.
type slowWorker struct {
	workerv1.UnimplementedWorkerServer
	terminated atomic.Int32
}

func (*slowWorker) ApplyPolicy(_ context.Context, req *workerv1.ApplyPolicyRequest) (*workerv1.ApplyPolicyResponse, error) {
	time.Sleep(time.Minute)
	return &workerv1.ApplyPolicyResponse{Version: req.GetPolicy().GetVersion()}, nil
}

func (w *slowWorker) Terminate(context.Context, *workerv1.TerminateRequest) (*workerv1.TerminateResponse, error) {
	time.Sleep(time.Minute)
	w.terminated.Add(1)
	return &workerv1.TerminateResponse{}, status.Error(codes.Internal, "the logs are left")
}

func TestALocalPolicyUpdateEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, req := &Local{server: &slowWorker{}}, &workerv1.ApplyPolicyRequest{Policy: &workerv1.Policy{Version: 7}}
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := client.ApplyPolicy(brief, req)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))

		response, err := client.ApplyPolicy(t.Context(), req)
		require.NoError(t, err)
		assert.EqualValues(t, 7, response.GetVersion())
	})
}

func TestACancelledCallerTerminatesNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &slowWorker{}
		client := &Local{server: slow}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		for range 3 {
			_, err := client.Terminate(ctx, &workerv1.TerminateRequest{Purge: true})
			assert.Equal(t, codes.Canceled, status.Code(err))
		}
		client.direct.Wait()
		assert.EqualValues(t, 1, slow.terminated.Load(), "the call that had begun")
	})
}

func TestALocalCallThatFailsHasNoResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		response, err := (&Local{server: &slowWorker{}}).Terminate(t.Context(), &workerv1.TerminateRequest{})
		assert.Equal(t, codes.Internal, status.Code(err))
		assert.Nil(t, response)
	})
}
