package main

import (
	"io"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/terminal"
	"github.com/sluice-dev/sluice/operator/control"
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
		Args: arguments(2, math.MaxInt), ValidArgsFunction: completer{g}.actor,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseActor(args[0])
			if err != nil {
				return err
			}
			if start.Env, err = parseEnv(env); err != nil {
				return err
			}
			if start.Command = args[1:]; tty {
				start.Terminal = windowOf(terminal.UserSize())
			}
			p, err := g.client.Exec(command.Context(), g.namespace, name, &start)
			if err != nil {
				return err
			}
			code, err := attach(p, interactive, tty)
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

// attach joins a process to this one's streams, terminal and signals, until it exits.
func attach(p *control.Process, interactive, tty bool) (code int, err error) {
	if tty {
		defer terminal.Take(interactive, func(size terminal.Size) {
			p.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Resize{Resize: windowOf(size)}})
		})()
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, process.StopSignals(syscall.SIGQUIT)...)
	go func() {
		// A second signal ends this process, and with it the call and the command.
		received, _ := (<-signals).(syscall.Signal)
		signal.Stop(signals)
		p.Send(&workerv1.ExecRequest{Request: &workerv1.ExecRequest_Signal{Signal: int32(received)}})
	}()
	go func() {
		if interactive {
			_, _ = io.Copy(p, os.Stdin) // The command need not read its input.
		}
		if interactive || !tty {
			p.CloseStdin()
		}
	}()
	return p.Wait(os.Stdout, os.Stderr)
}
