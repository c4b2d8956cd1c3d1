package worker

import (
	"bytes"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/halfclose"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

type connectStream = grpc.BidiStreamingServer[workerv1.ConnectRequest, workerv1.ConnectResponse]

// Connect implements workerv1.WorkerServer.
func (w *Worker) Connect(stream connectStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	port := portOf(first.GetOpen().GetPort())
	if port == 0 {
		return invalid(errors.New("the first message is `open`, with a port from 1 to 65535"))
	}
	e, err := w.find(first.GetOpen().GetId())
	if err != nil {
		return err
	}
	conn, err := e.actor.Dial(stream.Context(), port)
	if requester := first.GetOpen().GetRequester(); requester != "" {
		w.records.addAccess(e.id, audit.Record{Protocol: audit.PortForward, Requester: requester, Port: port}, err)
	}
	if err != nil {
		return rpcError(err, codes.Unavailable)
	}
	defer conn.Close()
	defer context.AfterFunc(stream.Context(), func() { conn.Close() })()
	if err := stream.Send(&workerv1.ConnectResponse{}); err != nil {
		return err
	}

	forwarding, forwarded := context.WithCancel(stream.Context())
	go func() {
		defer forwarded()
		forwardToActor(conn, stream)
	}()
	buf := make([]byte, 32<<10)
	for {
		n, err := conn.Read(buf)
		if n > 0 {
			if err := stream.Send(&workerv1.ConnectResponse{Data: bytes.Clone(buf[:n])}); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return passHalfClose(forwarding, conn, stream)
		}
		if err != nil {
			return rpcError(err, codes.Aborted)
		}
	}
}

// passHalfClose tells a caller who asked for it that the actor has stopped sending, and then keeps the call open for as
// long as the caller sends and the actor may read.
func passHalfClose(forwarding context.Context, conn *actor.Conn, stream connectStream) error {
	if !workerv1.WantsHalfClose(stream.Context()) {
		return nil
	}
	if err := stream.Send(&workerv1.ConnectResponse{}); err != nil {
		return err
	}
	halfclose.AwaitGone(forwarding, conn.TCPConn)
	return nil
}

// forwardToActor stops quietly when the actor stops reading, since its answer may still be on the way.
func forwardToActor(conn *actor.Conn, stream connectStream) {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			_ = conn.CloseWrite()
		}
		if err != nil {
			return
		}
		if _, err := conn.Write(message.GetData()); err != nil {
			return
		}
	}
}
