package e2e_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// controlPlane drives a daemon's worker with nothing but its gRPC API.
type controlPlane struct {
	workerv1.WorkerClient
	t   *testing.T
	ctx context.Context
}

func newControlPlane(t *testing.T, r *rig.Rig) controlPlane {
	conn, err := grpc.NewClient("unix://"+filepath.Join(r.StateDir, "worker.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(func() {
		cancel()
		conn.Close()
	})
	return controlPlane{workerv1.NewWorkerClient(conn), t, ctx}
}

func runRequest(id string, policy *workerv1.Policy, args ...string) *workerv1.RunRequest {
	return &workerv1.RunRequest{
		Activation: &workerv1.Activation{Id: id, Name: id, Policy: policy},
		Containers: []*workerv1.Container{{
			Name: "app", Image: rig.Image(), Command: []string{"/workload"}, Args: args,
			Readyz: &workerv1.Probe{Action: &workerv1.Probe_HttpGet{HttpGet: &workerv1.Probe_HTTPGet{Port: 8080, Path: "/readyz"}}},
		}},
	}
}

// get sends one HTTP request over Connect, and returns the whole response.
func (c controlPlane) get(id, path string) string {
	stream, err := c.Connect(c.ctx)
	require.NoError(c.t, err)
	require.NoError(c.t, stream.Send(&workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Open_{Open: &workerv1.ConnectRequest_Open{Id: id, Port: 8080}}}))
	require.NoError(c.t, stream.Send(&workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Data{Data: []byte("GET " + path + " HTTP/1.0\r\n\r\n")}}))
	return readStream(c.t, stream, (*workerv1.ConnectResponse).GetData)
}

func readStream[Message any](t *testing.T, stream interface{ Recv() (*Message, error) }, data func(*Message) []byte) string {
	var text strings.Builder
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return text.String()
		}
		require.NoError(t, err)
		text.Write(data(message))
	}
}

func (c controlPlane) awaitPhase(watch workerv1.Worker_WatchClient, id string, phase workerv1.ActorStatus_Phase) *workerv1.ActorStatus {
	for {
		event, err := watch.Recv()
		require.NoError(c.t, err)
		if s := event.GetStatus(); s.GetId() == id && s.GetPhase() == phase {
			return s
		}
	}
}

func codeOf[Response any](_ Response, err error) codes.Code { return status.Code(err) }

func TestAnotherControlPlaneCanDriveAWorker(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("skills.test", rig.Text("juggling"))
	r.Serve()
	c := newControlPlane(t, r)
	watch, err := c.Watch(c.ctx, &workerv1.WatchRequest{})
	require.NoError(t, err)
	event, err := watch.Recv()
	require.NoError(t, err)
	require.NotNil(t, event.GetInfo())
	event, err = watch.Recv()
	require.NoError(t, err)
	require.True(t, event.GetSynced())

	denied, err := c.Run(c.ctx, runRequest("base", nil, "-fetch", origin.URL))
	require.NoError(t, err, "a failed start is a status")
	assert.Equal(t, "Denied", denied.GetFetchFailure().GetReason())
	allow := &workerv1.Policy{Version: 1, Rules: []*workerv1.Rule{{Origin: origin.URL}}}
	running, err := c.Run(c.ctx, runRequest("base", allow, "-fetch", origin.URL))
	require.NoError(t, err)
	require.Equal(t, workerv1.ActorStatus_RUNNING, running.GetPhase(), running.GetMessage())
	assert.Equal(t, codes.AlreadyExists, codeOf(c.Run(c.ctx, runRequest("base", nil))))
	c.get("base", "/count")

	checkpoint := &workerv1.CheckpointRequest{Id: "base", Snapshot: "ready", Mode: workerv1.CheckpointRequest_GOLDEN}
	require.Equal(t, codes.OK, codeOf(c.Checkpoint(c.ctx, checkpoint)))
	c.awaitPhase(watch, "base", workerv1.ActorStatus_GONE)
	assert.Equal(t, codes.FailedPrecondition, codeOf(c.Checkpoint(c.ctx, checkpoint)))
	logs, err := c.Logs(c.ctx, &workerv1.LogsRequest{Id: "base"})
	require.NoError(t, err)
	assert.Regexp(t, "(?s)^cannot load my skill.*\nready\n$", readStream(t, logs, (*workerv1.LogEntry).GetData))

	clone, err := c.Restore(c.ctx, &workerv1.RestoreRequest{Activation: &workerv1.Activation{Id: "clone", Policy: allow}, Snapshot: "ready"})
	require.NoError(t, err)
	require.Equal(t, workerv1.ActorStatus_RUNNING, clone.GetPhase(), clone.GetMessage())
	assert.Equal(t, codes.AlreadyExists, codeOf(c.Checkpoint(c.ctx, &workerv1.CheckpointRequest{Id: "clone", Snapshot: "ready", Mode: workerv1.CheckpointRequest_FORK})))
	require.Equal(t, codes.OK, codeOf(c.DeleteSnapshot(c.ctx, &workerv1.DeleteSnapshotRequest{Snapshot: "ready"})))
	assert.Contains(t, c.get("clone", "/count"), `"skill":"juggling","count":2`)

	assert.Contains(t, c.get("clone", "/fetch?url="+origin.URL), "juggling")
	for _, policy := range []*workerv1.Policy{{Version: 2}, allow} {
		applied, err := c.ApplyPolicy(c.ctx, &workerv1.ApplyPolicyRequest{Id: "clone", Policy: policy})
		require.NoError(t, err)
		assert.EqualValues(t, 2, applied.GetVersion())
		assert.Contains(t, c.get("clone", "/fetch?url="+origin.URL), "502 Bad Gateway")
	}
	for version := uint64(0); version != 2; {
		event, err := watch.Recv()
		require.NoError(t, err, "the watch never told of the new policy")
		version = event.GetStatus().GetPolicyVersion()
	}
	records, err := c.Egress(c.ctx, &workerv1.EgressRequest{Id: "clone"})
	require.NoError(t, err)
	assert.Contains(t, readStream(t, records, (*workerv1.EgressRecord).GetJson), `"host":"skills.test"`)

	c.get("clone", "/exit?code=6")
	assert.EqualValues(t, 6, c.awaitPhase(watch, "clone", workerv1.ActorStatus_FAILED).GetExitCode())
	assert.Equal(t, codes.NotFound, codeOf(c.ApplyPolicy(c.ctx, &workerv1.ApplyPolicyRequest{Id: "clone", Policy: allow})))
	for _, id := range []string{"base", "clone", "clone"} {
		require.Equal(t, codes.OK, codeOf(c.Terminate(c.ctx, &workerv1.TerminateRequest{Id: id, Purge: true})))
	}
	stored, err := c.List(c.ctx, &workerv1.ListRequest{})
	require.NoError(t, err)
	assert.Empty(t, append(stored.GetActors(), stored.GetSnapshots()...))
}

func TestTheWorkerTakesSignalsAfterInputAndRefusesBadCalls(t *testing.T) {
	r := parallel(t)
	r.Serve()
	c := newControlPlane(t, r)
	require.Equal(t, codes.OK, codeOf(c.Run(c.ctx, runRequest("a1", nil))))

	process, err := c.Exec(c.ctx)
	require.NoError(t, err)
	for _, message := range []*workerv1.ExecRequest{
		{Request: &workerv1.ExecRequest_Start_{Start: &workerv1.ExecRequest_Start{Id: "a1", Command: []string{"sh", "-c", "wc -c; exec sleep 8888"}}}},
		{Request: &workerv1.ExecRequest_Stdin{Stdin: []byte("four")}},
		{Request: &workerv1.ExecRequest_CloseStdin{CloseStdin: true}},
	} {
		require.NoError(t, process.Send(message))
	}
	answer, err := process.Recv()
	require.NoError(t, err)
	assert.Equal(t, "4\n", string(answer.GetStdout()))
	require.NoError(t, process.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Signal{Signal: int32(syscall.SIGUSR1)}}))
	answer, err = process.Recv()
	require.NoError(t, err)
	assert.EqualValues(t, 128+syscall.SIGUSR1, answer.GetExitCode())

	badRule := &workerv1.Policy{Version: 1, Rules: []*workerv1.Rule{{Origin: "https://a.test/path"}}}
	for what, code := range map[string]codes.Code{
		"an empty request":   codeOf(c.Run(c.ctx, &workerv1.RunRequest{})),
		"an id with a slash": codeOf(c.Run(c.ctx, runRequest("a/b", nil))),
		"a bad rule":         codeOf(c.ApplyPolicy(c.ctx, &workerv1.ApplyPolicyRequest{Id: "a1", Policy: badRule})),
		"no mode":            codeOf(c.Checkpoint(c.ctx, &workerv1.CheckpointRequest{Id: "a1", Snapshot: "s"})),
		"no snapshot":        codeOf(c.DeleteSnapshot(c.ctx, &workerv1.DeleteSnapshotRequest{})),
	} {
		assert.Equal(t, codes.InvalidArgument, code, what)
	}
	missing, err := c.Restore(c.ctx, &workerv1.RestoreRequest{Activation: &workerv1.Activation{Id: "a2"}, Snapshot: "absent"})
	require.NoError(t, err)
	assert.Equal(t, "RestoreFailed", missing.GetReason())
}
