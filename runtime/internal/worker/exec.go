package worker

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

type execStream = grpc.BidiStreamingServer[workerv1.ExecRequest, workerv1.ExecResponse]

// Exec implements workerv1.WorkerServer.
func (w *Worker) Exec(stream execStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if start == nil {
		return invalid(errors.New("the first message is `start`"))
	}
	target, leave, err := w.execTarget(start)
	if err != nil {
		return err
	}
	defer leave()
	var sending sync.Mutex
	command := actor.Command{
		Container: start.GetContainer(), Args: start.GetCommand(), Env: start.GetEnv(), WorkingDir: start.GetWorkingDir(),
		Stdout: execOutput{stream, &sending, false}, Stderr: execOutput{stream, &sending, true},
	}
	if start.GetTerminal() != nil {
		command.Terminal = new(windowOf(start.GetTerminal()))
	}
	if start.GetCopy() != nil {
		if err := useCopyTool(&command, target, start.GetCopy()); err != nil {
			return rpcError(err, codes.InvalidArgument)
		}
		defer command.Tool.Close()
	}
	process, err := target.Exec(stream.Context(), command)
	if err != nil {
		return rpcError(err, codes.InvalidArgument)
	}
	sending.Lock()
	_ = stream.SendHeader(nil) // The process's output may have brought them already.
	sending.Unlock()
	go steer(process, stream)
	code, err := process.Wait()
	if err != nil {
		return rpcError(err, codes.Aborted)
	}
	return stream.Send(&workerv1.ExecResponse{Response: &workerv1.ExecResponse_ExitCode{ExitCode: int32(code)}})
}

func useCopyTool(command *actor.Command, a *actor.Actor, req *workerv1.ExecRequest_Copy) error {
	uid, gid, err := a.User(command.Container)
	switch {
	case err != nil:
		return err
	case req.GetFromPath() != "":
		command.Args = filecopy.PackArgs(req.GetFromPath())
	case req.GetToPath() != "":
		command.Args = filecopy.UnpackArgs(req.GetToPath(), uid, gid)
	default:
		return errors.New("a copy needs a path")
	}
	command.Tool, err = filecopy.OpenTool()
	return err
}

func windowOf(size *workerv1.ExecRequest_WindowSize) actor.WindowSize {
	return actor.WindowSize{Rows: uint16(size.GetRows()), Columns: uint16(size.GetColumns())}
}

// steer passes the caller's messages to the process. Their errors mean that it has ended or closed its input, which
// the caller learns from the exit code.
func steer(process *actor.Process, stream execStream) {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			_ = process.CloseStdin()
		}
		if err != nil {
			return
		}
		switch request := message.GetRequest().(type) {
		case *workerv1.ExecRequest_Stdin:
			_, _ = process.Write(request.Stdin)
		case *workerv1.ExecRequest_CloseStdin:
			_ = process.CloseStdin()
		case *workerv1.ExecRequest_Signal:
			_ = process.Signal(syscall.Signal(request.Signal))
		case *workerv1.ExecRequest_Resize:
			_ = process.Resize(windowOf(request.Resize))
		}
	}
}

// execOutput is one of a process's two output streams, which take turns on the call.
type execOutput struct {
	stream  execStream
	sending *sync.Mutex
	stderr  bool
}

func (o execOutput) Write(data []byte) (int, error) {
	data = bytes.Clone(data)
	message := &workerv1.ExecResponse{Response: &workerv1.ExecResponse_Stdout{Stdout: data}}
	if o.stderr {
		message.Response = &workerv1.ExecResponse_Stderr{Stderr: data}
	}
	o.sending.Lock()
	defer o.sending.Unlock()
	return len(data), o.stream.Send(message)
}
