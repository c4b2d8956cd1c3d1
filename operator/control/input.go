package control

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const inputChunk = 64 << 10

// input is the sending side of a Process. It keeps what the process has not taken, to send it again on the next call.
type input struct {
	// sending guards call, and orders its messages. It is taken before window.
	sending sync.Mutex
	call    execCall
	// closed and size are what a new call must be told again.
	closed bool
	size   *workerv1.ExecRequest

	// window guards the rest, and is signalled when they change. untaken begins at the position first.
	window  *sync.Cond
	untaken []byte
	first   uint64
	ended   bool
}

func newInput(call execCall) *input {
	return &input{call: call, window: sync.NewCond(&sync.Mutex{}), first: call.started.GetInputReceived()}
}

func (in *input) change(change func()) {
	in.window.L.Lock()
	defer in.window.L.Unlock()
	change()
	in.window.Broadcast()
}

func (in *input) taken(position uint64) {
	in.change(func() {
		n := min(position-min(position, in.first), uint64(len(in.untaken)))
		in.untaken, in.first = in.untaken[n:], in.first+n
	})
}

func (in *input) end() { in.change(func() { in.ended = true }) }

// send needs the lock.
func (in *input) send(request *workerv1.ExecRequest) bool {
	return in.call.Send(&servicev1.ExecRequest{Request: &servicev1.ExecRequest_Input{Input: request}}) == nil
}

func stdin(data []byte) *workerv1.ExecRequest {
	return &workerv1.ExecRequest{Request: &workerv1.ExecRequest_Stdin{Stdin: data}}
}

func closeStdin() *workerv1.ExecRequest {
	return &workerv1.ExecRequest{Request: &workerv1.ExecRequest_CloseStdin{CloseStdin: true}}
}

// Send passes on a signal or a window size, and reports whether there is a call at present.
func (in *input) Send(request *workerv1.ExecRequest) bool {
	in.sending.Lock()
	defer in.sending.Unlock()
	if request.GetResize() != nil {
		in.size = request
	}
	in.closed = in.closed || request.GetCloseStdin()
	return in.send(request)
}

// CloseStdin closes standard input, and leaves the call open for signals.
func (in *input) CloseStdin() { in.Send(closeStdin()) }

// Write is for one goroutine.
func (in *input) Write(data []byte) (written int, _ error) {
	for chunk := range slices.Chunk(data, inputChunk) {
		var ended bool
		in.change(func() {
			for len(in.untaken)+len(chunk) > workerv1.ResumableWindow && !in.ended {
				in.window.Wait()
			}
			ended = in.ended
		})
		if ended {
			return written, io.ErrClosedPipe
		}
		in.sending.Lock()
		in.change(func() { in.untaken = append(in.untaken, chunk...) })
		in.send(stdin(chunk))
		in.sending.Unlock()
		written += len(chunk)
	}
	return written, nil
}

// resume moves to a new call, and sends on it what the process has not received.
func (in *input) resume(call execCall) (err error) {
	in.sending.Lock()
	defer in.sending.Unlock()
	in.call = call
	in.taken(call.started.GetInputTaken())
	var missing []byte
	in.change(func() {
		if received := call.started.GetInputReceived(); received < in.first {
			err = errors.New("the actor has gone back to a snapshot from before some of the process's input")
		} else {
			missing = in.untaken[min(received-in.first, uint64(len(in.untaken))):]
		}
	})
	for chunk := range slices.Chunk(missing, inputChunk) {
		in.send(stdin(chunk))
	}
	if in.closed && err == nil {
		in.send(closeStdin())
	}
	if in.size != nil {
		in.send(in.size)
	}
	return err
}
