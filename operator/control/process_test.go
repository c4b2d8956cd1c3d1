package control

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// quiet is a service whose process writes one byte and then waits for input. ended gets the error that ends that.
type quiet struct {
	servicev1.UnimplementedSluiceHandler
	ended chan error
}

func (q quiet) Exec(_ context.Context, stream *connect.BidiStream[servicev1.ExecRequest, workerv1.ExecResponse]) error {
	_, err := stream.Receive()
	if err == nil {
		err = stream.Send(&workerv1.ExecResponse{Response: &workerv1.ExecResponse_Started_{Started: &workerv1.ExecResponse_Started{}}})
	}
	if err == nil {
		err = stream.Send(&workerv1.ExecResponse{Response: &workerv1.ExecResponse_Stdout{Stdout: []byte("x")}})
	}
	if err == nil {
		_, err = stream.Receive()
	}
	q.ended <- err
	return err
}

func TestACallerThatGivesUpKillsAQuietProcess(t *testing.T) {
	service := quiet{ended: make(chan error, 1)}
	_, handler := servicev1.NewSluiceHandler(service)
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	client := Over("the daemon", func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	})
	defer client.Close()

	for _, cancelled := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		p, err := client.Exec(ctx, "default", "a1", &workerv1.ExecRequest_Start{})
		require.NoError(t, err)
		output, stdout := io.Pipe()
		want := io.ErrClosedPipe
		if cancelled {
			want = context.Canceled
			go func() {
				_, _ = output.Read(make([]byte, 1))
				cancel()
			}()
		} else {
			output.Close()
		}
		_, err = p.Wait(stdout, io.Discard)
		assert.ErrorIs(t, err, want)
		assert.NotErrorIs(t, <-service.ended, io.EOF, "a process must not take input that was cut short for all of it")
		cancel()
	}
}
