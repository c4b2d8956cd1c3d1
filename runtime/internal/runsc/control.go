package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-dev/sluice/internal/unixsock"
)

// maxReplyBytes bounds an answer, whose size the workload may have a hand in.
const maxReplyBytes = 64 << 20

// ErrHung is wrapped by the error of a request that met its deadline.
var ErrHung = errors.New("gVisor did not answer")

// connectionEnds are the errors of a control socket whose sandbox has ended.
var connectionEnds = []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.EPIPE, syscall.ENOENT}

// manager has the methods that are named without a receiver.
const manager = "containerManager."

// call makes one request on the sandbox's control socket, which speaks JSON. That takes a fraction of a millisecond,
// where running runsc takes ten, and a long wait holds neither a process nor a thread.
func call[Result, Arg any](ctx context.Context, s *Sandbox, method string, arg Arg, files ...*os.File) (Result, error) {
	var reply struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
		Result  Result `json:"result"`
	}
	if !strings.Contains(method, ".") {
		method = manager + method
	}
	request, err := json.Marshal(struct {
		Method string `json:"method"`
		Arg    Arg    `json:"arg"`
	}{method, arg})
	if err != nil {
		return reply.Result, err
	}
	conn, err := unixsock.Dial(ctx, s.controlSocket)
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
		err = send(conn, request, files)
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReplyBytes)).Decode(&reply)
	}
	switch {
	case slices.ContainsFunc(connectionEnds, func(end error) bool { return errors.Is(err, end) }):
		err = errStopped
	case err == nil && !reply.Success:
		err = errors.New(reply.Err)
	}
	return reply.Result, err
}

// send writes a request, with the files that belong to it.
func send(conn *net.UnixConn, request []byte, files []*os.File) (err error) {
	sent := 0
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		sent, _, err = conn.WriteMsgUnix(request, syscall.UnixRights(fds...), nil)
		runtime.KeepAlive(files)
	}
	if err == nil && sent < len(request) {
		_, err = conn.Write(request[sent:])
	}
	return err
}

// order makes a request that has no result.
func order[Arg any](s *Sandbox, deadline time.Duration, method string, arg Arg, files ...*os.File) error {
	_, err := ask[json.RawMessage](s, deadline, method, arg, files...)
	return err
}

// ask is call with a deadline.
func ask[Result, Arg any](s *Sandbox, deadline time.Duration, method string, arg Arg, files ...*os.File) (Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	result, err := call[Result](ctx, s, method, arg, files...)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w %s within %s", ErrHung, method, deadline)
	}
	return result, err
}

// WaitRestored returns once every page of the image is loaded, which is later than Start returns.
func (s *Sandbox) WaitRestored() error { return order(s, s.imageDeadline(), "WaitRestore", struct{}{}) }

// Signal sends a signal to the first process of a container.
func (s *Sandbox) Signal(container int, signal syscall.Signal) error {
	return order(s, s.Timeout(), "Signal", struct {
		CID   string
		Signo int32
	}{s.containerID(container), int32(signal)})
}

type guestProcess struct {
	Env    []string `json:"env"`
	Status struct {
		PID  int32 `json:"pid"`
		PPID int32 `json:"ppid"`
	} `json:"status"`
}

// liveProcesses leaves out zombies, which gVisor's shorter list does not tell from the living.
func (s *Sandbox) liveProcesses(ctx context.Context) ([]guestProcess, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout())
	defer cancel()
	return call[[]guestProcess](ctx, s, "ProcfsDump", struct{}{})
}
