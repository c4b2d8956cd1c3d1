package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func copyCommand(g *globals) *cobra.Command {
	var start workerv1.ExecRequest_Start
	command := &cobra.Command{
		Use:   "cp NAME:PATH LOCAL | LOCAL NAME:PATH",
		Short: "Copy a file or directory out of or into an actor",
		Long: `Copy a file or directory out of or into an actor. The image needs no tar or shell.

As with cp -r, a destination that is a directory receives the copy inside it, and a source of DIR/. copies the
contents. What is copied in belongs to the container's user. Write a local path with a colon as ./PATH.`,
		Args: arguments(2, 2),
		RunE: func(command *cobra.Command, args []string) error {
			fromActor, from := splitRemote(args[0])
			toActor, to := splitRemote(args[1])
			switch {
			case (fromActor == "") == (toActor == "") || from == "" || to == "":
				return errors.New("give one side as NAME:PATH and the other as a local path")
			case fromActor != "":
				start.Copy = &workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_FromPath{FromPath: from}}
				return copyOut(command.Context(), g, fromActor, &start, filecopy.Destination{Path: to, Name: filecopy.Name(from), UID: -1, GID: -1})
			}
			start.Copy = &workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_ToPath{ToPath: to}}
			return copyIn(command.Context(), g, toActor, &start, from)
		},
	}
	command.Flags().StringVarP(&start.Container, "container", "c", "", containerUsage)
	return command
}

// splitRemote returns no actor for a local path.
func splitRemote(arg string) (actor, path string) {
	if actor, path, ok := strings.Cut(arg, ":"); ok && actor != "" && !strings.Contains(actor, "/") {
		return actor, path
	}
	return "", arg
}

func copyOut(ctx context.Context, g *globals, name string, start *workerv1.ExecRequest_Start, dest filecopy.Destination) error {
	p, err := g.control().Exec(ctx, g.namespace, name, start)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	remote := make(chan error, 1)
	go func() {
		remote <- waitForCopy(p, name, writer)
		writer.Close()
	}()
	if err = filecopy.Unpack(reader, dest); err == nil {
		_, err = io.Copy(io.Discard, reader)
	}
	reader.Close()
	// Where the far side failed, that is why the stream broke off.
	if remoteErr := <-remote; !errors.Is(remoteErr, io.ErrClosedPipe) {
		return cmp.Or(remoteErr, err)
	}
	return err
}

func copyIn(ctx context.Context, g *globals, name string, start *workerv1.ExecRequest_Start, source string) error {
	if _, err := os.Stat(source); err != nil {
		return err
	}
	p, err := g.control().Exec(ctx, g.namespace, name, start)
	if err != nil {
		return err
	}
	local := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(p, 32<<10)
		local <- cmp.Or(filecopy.Pack(buffered, source), buffered.Flush())
		p.CloseStdin()
	}()
	err = waitForCopy(p, name, io.Discard)
	if localErr := <-local; !errors.Is(localErr, io.ErrClosedPipe) {
		return cmp.Or(localErr, err)
	}
	return err
}

func waitForCopy(p *control.Process, name string, stdout io.Writer) error {
	var complaint strings.Builder
	code, err := p.Wait(stdout, &complaint)
	if err == nil && code != 0 {
		err = fmt.Errorf("in %s: %s", name, cmp.Or(complaint.String(), fmt.Sprintf("the copy ended with code %d", code)))
	}
	return err
}
