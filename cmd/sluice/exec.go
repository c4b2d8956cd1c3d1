package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const containerUsage = "the container's `NAME` (default: the first)"

func execCommand(g *globals) *cobra.Command {
	var (
		start            workerv1.ExecRequest_Start
		env              []string
		interactive, tty bool
	)
	command := &cobra.Command{
		Use:   "exec [-it] NAME -- COMMAND...",
		Short: "Run a command in an actor, waking it if need be",
		Long: `Run a command in an actor, waking it if need be. The command's output and exit code pass through, and Sluice's
own errors exit with 125. Processes started this way do not survive a suspend.`,
		Args: arguments(2, math.MaxInt),
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			if start.Env, err = parseEnv(env); err != nil {
				return err
			}
			if start.Command = args[1:]; tty {
				start.Terminal = windowOf(terminalSize())
			}
			process, err := startProcess(command.Context(), g, name, &start)
			if err != nil {
				return err
			}
			code, err := process.attach(interactive, tty)
			if err != nil {
				return err
			}
			return &exitStatus{code: code}
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&interactive, "interactive", "i", false, "pass standard input to the command")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal")
	flags.StringVarP(&start.Container, "container", "c", "", containerUsage)
	flags.StringArrayVarP(&env, "env", "e", nil, "set a variable, as `K=V` (repeatable)")
	flags.StringVarP(&start.WorkingDir, "workdir", "w", "", "start in this `DIR`")
	return command
}

func windowOf(size terminal.Size) *workerv1.ExecRequest_WindowSize {
	return &workerv1.ExecRequest_WindowSize{Rows: uint32(size.Rows), Columns: uint32(size.Columns)}
}

// execProcess is the client's side of an Exec call.
type execProcess struct {
	stream  grpc.BidiStreamingClient[workerv1.ExecRequest, workerv1.ExecResponse]
	sending sync.Mutex
}

// locate returns the worker that has a stream of an actor or a golden build, and its id there. Exec wakes the actor.
func locate(ctx context.Context, g *globals, t target, stream stream, follow bool) (workerv1.WorkerClient, string, error) {
	if g.cluster != nil {
		worker, err := g.cluster.Worker(ctx, store.Key{Kind: t.kind, Namespace: g.namespace, Name: t.name}, stream, follow)
		return worker, "", err
	}
	id, err := g.control().Locate(ctx, t.kind, g.namespace, t.name, stream == execStream)
	if err != nil && stream != execStream {
		err = suggestSource(ctx, g, t, err)
	}
	if err != nil {
		return nil, "", err
	}
	conn, err := g.dialWorker()
	return workerv1.NewWorkerClient(conn), id, err
}

func startProcess(ctx context.Context, g *globals, name string, start *workerv1.ExecRequest_Start) (*execProcess, error) {
	worker, id, err := locate(ctx, g, target{v1alpha1.KindActor, name}, execStream, false)
	if err != nil {
		return nil, err
	}
	stream, err := worker.Exec(ctx)
	if err != nil {
		return nil, workerError(err)
	}
	start.Id = id
	p := &execProcess{stream: stream}
	p.send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Start_{Start: start}})
	return p, nil
}

// send reports whether the call is still open. If it is not, wait says why.
func (p *execProcess) send(message *workerv1.ExecRequest) bool {
	p.sending.Lock()
	defer p.sending.Unlock()
	return p.stream.Send(message) == nil
}

func (p *execProcess) Write(data []byte) (int, error) {
	if !p.send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Stdin{Stdin: bytes.Clone(data)}}) {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

func (p *execProcess) closeStdin() {
	p.send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_CloseStdin{CloseStdin: true}})
}

// attach joins the process to this one's streams, terminal and signals, until it exits.
func (p *execProcess) attach(interactive, tty bool) (int, error) {
	if tty {
		defer takeTerminal(interactive, func(size terminal.Size) {
			p.send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Resize{Resize: windowOf(size)}})
		})()
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, process.StopSignals(syscall.SIGQUIT)...)
	go func() {
		// A second signal ends this process, and with it the call and the command.
		received, _ := (<-signals).(syscall.Signal)
		signal.Stop(signals)
		p.send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Signal{Signal: int32(received)}})
	}()
	go func() {
		if interactive {
			_, _ = io.Copy(p, os.Stdin) // The command need not read its input.
		}
		if interactive || !tty {
			p.closeStdin()
		}
	}()
	return p.wait(os.Stdout, os.Stderr)
}

func (p *execProcess) wait(stdout, stderr io.Writer) (int, error) {
	for {
		message, err := p.stream.Recv()
		if errors.Is(err, io.EOF) {
			return 0, errors.New("the worker sent no exit code")
		}
		switch response := message.GetResponse().(type) {
		case *workerv1.ExecResponse_Stdout:
			_, err = stdout.Write(response.Stdout)
		case *workerv1.ExecResponse_Stderr:
			_, err = stderr.Write(response.Stderr)
		case *workerv1.ExecResponse_ExitCode:
			return int(response.ExitCode), nil
		}
		if err != nil {
			return 0, workerError(err)
		}
	}
}
