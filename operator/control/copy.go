package control

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/chunks"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// ActorPath is a file or a directory in an actor.
type ActorPath struct {
	Namespace, Actor string
	// Container is empty for the first. With no User, the copy has root's rights, and belongs to the container's user.
	Container, User string
	Path            string
}

func (p ActorPath) file() *workerv1.FilePath {
	return &workerv1.FilePath{Container: p.Container, User: p.User, Path: p.Path}
}

// remote says on which side a copy has failed. The code of a file's error is dropped, since a command's speaks of objects.
func (p ActorPath) remote(err error) error {
	if described, ok := errors.AsType[*failure.Error](err); ok && (described.Reason == servicev1.ReasonFileError || described.Code == codes.InvalidArgument) {
		return fmt.Errorf("in %s: %s", p.Actor, described.Message)
	}
	return err
}

// readTree gives consume a tar stream of a file or a directory in an actor.
func (c *Client) readTree(ctx context.Context, from ActorPath, consume func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := &servicev1.ReadFileRequest{Namespace: from.Namespace, Name: from.Actor, Read: &workerv1.ReadFileRequest{File: from.file(), Format: workerv1.FileFormat_TREE}}
	stream, err := c.Service.ReadFile(withRoute(ctx, request), request)
	if err != nil {
		return c.explain(ctx, err)
	}
	defer func() { cancel(); _ = stream.Close() }()
	content := chunks.NewReader(chunks.Until(ctx, func() ([]byte, error) {
		if !stream.Receive() {
			return nil, cmp.Or(remoteError{from.remote(c.explain(ctx, stream.Err()))}.orNil(), io.EOF)
		}
		return stream.Msg().GetData(), nil
	}))
	if err = consume(content); err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	// Where the far side failed, that is why the stream broke off.
	if remote, failed := errors.AsType[remoteError](err); failed {
		return remote.error
	}
	return err
}

// remoteError marks the actor's own failure while it passes through the code that writes the copy.
type remoteError struct{ error }

func (e remoteError) orNil() error {
	if e.error == nil {
		return nil
	}
	return e
}

// CopyOut copies out of an actor, as cp -r does.
func (c *Client) CopyOut(ctx context.Context, from ActorPath, to string) error {
	return c.readTree(ctx, from, func(content io.Reader) error {
		return filecopy.Unpack(content, filecopy.Local{}, filecopy.Destination{Path: to, Name: filecopy.Name(from.Path)})
	})
}

// Archive writes a file or a directory of an actor as a tar stream.
func (c *Client) Archive(ctx context.Context, from ActorPath, to io.Writer) error {
	return c.readTree(ctx, from, func(content io.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, content, make([]byte, chunks.MaxBytes))
		return err
	})
}

var errCallEnded = errors.New("the call has ended")

// write sends what produce writes. If produce fails the call is broken off, so that no part is taken for the whole.
func (c *Client) write(ctx context.Context, to ActorPath, format workerv1.FileFormat, produce func(io.Writer) error) error {
	first := &servicev1.WriteFileRequest{Request: &servicev1.WriteFileRequest_Start_{Start: &servicev1.WriteFileRequest_Start{
		Namespace: to.Namespace, Name: to.Actor, Write: &workerv1.WriteFileRequest_Start{File: to.file(), Format: format},
	}}}
	call, cancel := context.WithCancel(withRoute(ctx, first))
	defer cancel()
	stream, err := c.Service.WriteFile(call)
	if err != nil {
		return c.explain(ctx, err)
	}
	send := func(request *servicev1.WriteFileRequest) error {
		if stream.Send(request) != nil {
			return errCallEnded
		}
		return nil
	}
	if err = send(first); err == nil {
		err = produce(chunks.Writer(func(data []byte) error {
			return send(&servicev1.WriteFileRequest{Request: &servicev1.WriteFileRequest_Data{Data: data}})
		}))
	}
	if err != nil && !errors.Is(err, errCallEnded) {
		cancel()
		_, _ = stream.CloseAndReceive()
		return err
	}
	_, err = stream.CloseAndReceive()
	return to.remote(c.explain(ctx, err))
}

// CopyIn copies into an actor, as cp -r does.
func (c *Client) CopyIn(ctx context.Context, from string, to ActorPath) error {
	if _, err := os.Stat(from); err != nil {
		return err
	}
	return c.write(ctx, to, workerv1.FileFormat_TREE, func(w io.Writer) error {
		buffered := bufio.NewWriterSize(w, 64<<10)
		return cmp.Or(filecopy.Pack(buffered, filecopy.Local{}, from), buffered.Flush())
	})
}

// Extract unpacks a tar stream into a directory of an actor.
func (c *Client) Extract(ctx context.Context, from io.Reader, to ActorPath) error {
	return c.write(ctx, to, workerv1.FileFormat_ARCHIVE, func(w io.Writer) error {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{from}, make([]byte, chunks.MaxBytes))
		return err
	})
}
