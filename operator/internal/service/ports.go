package service

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const defaultLinkLifetime = time.Hour

var (
	errForwardOrder = failure.New(codes.InvalidArgument, "the first request of PortForward must be open, and every later one data")
	errNoPort       = failure.New(codes.InvalidArgument, "a port is a number from 1 to 65535")
)

func (s *service) PortForward(ctx context.Context, caller *connect.BidiStream[servicev1.PortForwardRequest, workerv1.ConnectResponse]) error {
	first, err := caller.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	open := first.GetOpen()
	if open == nil {
		return errForwardOrder
	}
	if open.GetPort() < 1 || open.GetPort() > math.MaxUint16 {
		return errNoPort
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var stream workerv1.Worker_ConnectClient
	_, err = s.enter(ctx, visit{actor: ActorKey(open), await: s.Actors.WakeToServe}, func(target sandbox) (err error) {
		if stream, err = target.Connect(workerv1.WithHalfClose(ctx)); err != nil {
			return err
		}
		_ = stream.Send(&workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Open_{ // Recv has the cause of a failure.
			Open: &workerv1.ConnectRequest_Open{Id: target.id, Port: open.GetPort(), Requester: s.Platform.Requester(ctx)},
		}})
		if _, err = stream.Recv(); status.Code(err) == codes.Unavailable {
			// It is the port that is unavailable, and the message says why.
			return status.Error(codes.Aborted, status.Convert(err).Message())
		}
		return noSandbox(err)
	})
	if err == nil {
		err = caller.Send(nil)
	}
	if err != nil {
		return err
	}
	go relayInput(cancel, caller.Receive, func(request *servicev1.PortForwardRequest) (*workerv1.ConnectRequest, error) {
		if request.GetOpen() != nil {
			return nil, errForwardOrder
		}
		return &workerv1.ConnectRequest{Request: &workerv1.ConnectRequest_Data{Data: request.GetData()}}, nil
	}, stream)
	return relayOutput(ctx, stream.Recv, caller.Send)
}

func (s *service) SignLink(_ context.Context, request *servicev1.SignLinkRequest) (*servicev1.SignLinkResponse, error) {
	lifetime := defaultLinkLifetime
	if request.GetLifetime() != nil {
		lifetime = request.GetLifetime().AsDuration()
	}
	if request.GetPort() < 1 || request.GetPort() > math.MaxUint16 {
		return nil, errNoPort
	}
	if lifetime < time.Second {
		return nil, failure.New(codes.InvalidArgument, "a link lasts for at least a second")
	}
	obj, err := s.get(ActorKey(request))
	if err != nil {
		return nil, err
	}
	expires := time.Now().Add(lifetime).Round(time.Second)
	link, err := s.Links.Sign(obj.(*v1alpha1.Actor), uint16(request.GetPort()), expires)
	return &servicev1.SignLinkResponse{Url: link, Expires: timestamppb.New(expires)}, invalidArgument(err)
}
