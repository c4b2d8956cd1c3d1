package control

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// ActorPath is a file or a directory in an actor.
type ActorPath struct {
	Namespace, Actor string
	// Container is empty for the first.
	Container string
	Path      string
}

// CopyOut copies out of an actor, as cp -r does.
func (c *Client) CopyOut(ctx context.Context, from ActorPath, to string) error {
	direction := &workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_FromPath{FromPath: from.Path}}
	p, err := c.Exec(ctx, from.Namespace, from.Actor, &workerv1.ExecRequest_Start{Container: from.Container, Copy: direction})
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	remote := make(chan error, 1)
	go func() {
		remote <- waitForCopy(p, from.Actor, writer)
		writer.Close()
	}()
	if err = filecopy.Unpack(reader, filecopy.Destination{Path: to, Name: filecopy.Name(from.Path), UID: -1, GID: -1}); err == nil {
		_, err = io.Copy(io.Discard, reader)
	}
	reader.Close()
	// Where the far side failed, that is why the stream broke off.
	if remoteErr := <-remote; !errors.Is(remoteErr, io.ErrClosedPipe) {
		return cmp.Or(remoteErr, err)
	}
	return err
}

// CopyIn copies into an actor, as cp -r does. The copy belongs to the container's user.
func (c *Client) CopyIn(ctx context.Context, from string, to ActorPath) error {
	if _, err := os.Stat(from); err != nil {
		return err
	}
	direction := &workerv1.ExecRequest_Copy{Direction: &workerv1.ExecRequest_Copy_ToPath{ToPath: to.Path}}
	p, err := c.Exec(ctx, to.Namespace, to.Actor, &workerv1.ExecRequest_Start{Container: to.Container, Copy: direction})
	if err != nil {
		return err
	}
	local := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(p, 32<<10)
		local <- cmp.Or(filecopy.Pack(buffered, from), buffered.Flush())
		p.CloseStdin()
	}()
	err = waitForCopy(p, to.Actor, io.Discard)
	if localErr := <-local; !errors.Is(localErr, io.ErrClosedPipe) {
		return cmp.Or(localErr, err)
	}
	return err
}

func waitForCopy(p *Process, name string, stdout io.Writer) error {
	var complaint strings.Builder
	code, err := p.Wait(stdout, &complaint)
	if err == nil && code != 0 {
		err = fmt.Errorf("in %s: %s", name, cmp.Or(complaint.String(), fmt.Sprintf("the copy ended with code %d", code)))
	}
	return err
}
