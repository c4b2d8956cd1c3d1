package control

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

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
	pipe, theirs, err := newPipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { pipe.Close() })
	request := &servicev1.ReadFileRequest{Namespace: from.Namespace, Name: from.Actor, Read: &workerv1.ReadFileRequest{File: from.file(), Format: workerv1.FileFormat_TREE}}
	control(theirs, func(fd uintptr) { request.PipeDescriptor = uint32(fd) })
	stream, err := c.Service.ReadFile(withRoute(ctx, request), request)
	if err != nil {
		return c.explain(ctx, err)
	}
	defer func() { cancel(); _ = stream.Close() }()
	// Once the headers have come, the pipe ends at once unless the worker has it open.
	stream.ResponseHeader()
	theirs.Close()
	content := io.MultiReader(pipe, chunks.NewReader(func() ([]byte, error) {
		if stream.Receive() {
			return stream.Msg().GetData(), nil
		} else if stream.Err() != nil {
			return nil, remoteError{from.remote(c.explain(ctx, stream.Err()))}
		}
		return nil, io.EOF
	}))
	if err = consume(struct{ io.Reader }{content}); err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	// Where the far side failed, that is why the stream broke off.
	if remote, failed := errors.AsType[remoteError](err); failed {
		return remote.error
	}
	return cmp.Or(ctx.Err(), err)
}

// remoteError marks the actor's own failure while it passes through the code that writes the copy.
type remoteError struct{ error }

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

// write sends what produce writes. If produce fails the call is broken off, so that no part is taken for the whole.
func (c *Client) write(ctx context.Context, to ActorPath, format workerv1.FileFormat, produce func(io.Writer) error) error {
	theirs, pipe, err := newPipe()
	if err != nil {
		return err
	}
	defer theirs.Close()
	defer pipe.Close()
	start := &servicev1.WriteFileRequest_Start{Namespace: to.Namespace, Name: to.Actor, Write: &workerv1.WriteFileRequest_Start{File: to.file(), Format: format}}
	control(theirs, func(fd uintptr) { start.PipeDescriptor = uint32(fd) })
	first := &servicev1.WriteFileRequest{Request: &servicev1.WriteFileRequest_Start_{Start: start}}
	call, cancel := context.WithCancel(withRoute(ctx, first))
	defer cancel()
	stream, err := c.Service.WriteFile(call)
	if err != nil {
		return c.explain(ctx, err)
	}
	_ = stream.Send(first) // Receive has the cause of a failure.
	context.AfterFunc(call, func() { _ = stream.CloseResponse() })
	begun, err := stream.Receive()
	if err != nil {
		return to.remote(c.explain(ctx, err))
	}
	theirs.Close()
	if begun.GetUsesPipe() {
		err = produce(pipeWriter{pipe})
	} else {
		buffered := bufio.NewWriterSize(chunks.Writer(func(data []byte) error {
			if stream.Send(&servicev1.WriteFileRequest{Request: &servicev1.WriteFileRequest_Data{Data: data}}) != nil {
				return syscall.EPIPE
			}
			return nil
		}), chunks.MaxBytes)
		err = cmp.Or(produce(buffered), buffered.Flush())
	}
	// Where the far side has stopped reading, it says why.
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		return err
	}
	_, _ = pipe.Close(), stream.CloseRequest()
	if _, err = stream.Receive(); errors.Is(err, io.EOF) {
		return nil
	}
	return to.remote(c.explain(ctx, err))
}

// CopyIn copies into an actor, as cp -r does.
func (c *Client) CopyIn(ctx context.Context, from string, to ActorPath) error {
	if _, err := os.Stat(from); err != nil {
		return err
	}
	return c.write(ctx, to, workerv1.FileFormat_TREE, func(w io.Writer) error { return filecopy.Pack(w, filecopy.Local{}, from) })
}

// Extract unpacks a tar stream into a directory of an actor.
func (c *Client) Extract(ctx context.Context, from io.Reader, to ActorPath) error {
	return c.write(ctx, to, workerv1.FileFormat_ARCHIVE, func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	})
}
