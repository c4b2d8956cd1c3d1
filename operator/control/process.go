package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Process is a command that runs in an actor. Writing to it writes to its standard input.
type Process struct {
	stream  *connect.BidiStreamForClientSimple[servicev1.ExecRequest, workerv1.ExecResponse]
	explain func(error) error
	cancel  context.CancelFunc
	sending sync.Mutex
}

// Exec starts a process, and returns once it runs. The end of ctx kills it. Wait reports a failure to start.
func (c *Client) Exec(ctx context.Context, namespace, name string, start *workerv1.ExecRequest_Start) (*Process, error) {
	first := &servicev1.ExecRequest{Request: &servicev1.ExecRequest_Start_{Start: &servicev1.ExecRequest_Start{Namespace: namespace, Name: name, Process: start}}}
	call, cancel := context.WithCancel(withRoute(ctx, first))
	stream, err := c.Service.Exec(call)
	if err == nil {
		err = stream.Send(first)
	}
	// EOF means that the call has ended, and Wait then says why.
	if err != nil && (stream == nil || !errors.Is(err, io.EOF)) {
		cancel()
		return nil, c.explain(ctx, err)
	}
	// HTTP/2 does not notice the end of a context while it waits for more of the request.
	context.AfterFunc(call, func() { _ = stream.CloseResponse() })
	stream.ResponseHeader() // It comes once the process runs, or the call has failed.
	return &Process{stream: stream, cancel: cancel, explain: func(err error) error { return c.explain(ctx, err) }}, nil
}

// Send passes on input, a signal or a window size, and reports whether the call is still open. If it is not, Wait says why.
func (p *Process) Send(input *workerv1.ExecRequest) bool {
	p.sending.Lock()
	defer p.sending.Unlock()
	return p.stream.Send(&servicev1.ExecRequest{Request: &servicev1.ExecRequest_Input{Input: input}}) == nil
}

func (p *Process) Write(data []byte) (int, error) {
	if !p.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Stdin{Stdin: data}}) {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

// CloseStdin closes standard input, and leaves the call open for signals.
func (p *Process) CloseStdin() {
	p.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_CloseStdin{CloseStdin: true}})
}

// Wait copies the output until the process exits, and returns its exit code. It ends the call.
func (p *Process) Wait(stdout, stderr io.Writer) (code int, err error) {
	defer p.cancel()
	for err == nil {
		var message *workerv1.ExecResponse
		if message, err = p.stream.Receive(); errors.Is(err, io.EOF) {
			return 0, errors.New("the worker sent no exit code")
		} else if err != nil {
			return 0, p.explain(err)
		}
		switch response := message.GetResponse().(type) {
		case *workerv1.ExecResponse_Stdout:
			_, err = stdout.Write(response.Stdout)
		case *workerv1.ExecResponse_Stderr:
			_, err = stderr.Write(response.Stderr)
		case *workerv1.ExecResponse_ExitCode:
			return int(response.ExitCode), nil
		}
	}
	return 0, err
}

// execClient makes a cancelled Exec break its input off. Connect would end it in order, and the process could take what it
// has read for the whole.
type execClient struct{ *http.Client }

func (c execClient) Do(request *http.Request) (*http.Response, error) {
	if request.URL.Path == servicev1.SluiceExecProcedure {
		request = request.WithContext(request.Context())
		request.Body = execInput{request.Body, request.Context()}
	}
	return c.Client.Do(request)
}

type execInput struct {
	io.ReadCloser
	call context.Context
}

func (in execInput) Read(data []byte) (int, error) {
	n, err := in.ReadCloser.Read(data)
	return n, cmp.Or(in.call.Err(), err)
}
