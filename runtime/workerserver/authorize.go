package workerserver

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// mutualTLS admits the operator to every method, and routers only to an actor's port.
func mutualTLS(identity *pki.Credentials) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(credentials.NewTLS(identity.ServerTLS(pki.Operator, pki.Router))),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.UnaryInterceptor(authorizeCall), grpc.StreamInterceptor(authorizeStream),
	}
}

func authorize(ctx context.Context, method string) error {
	var caller pki.Identity
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			caller, _ = pki.PeerIdentity(info.State) // With no identity it has no role.
		}
	}
	if caller.Role == pki.Operator || caller.Role == pki.Router && method == workerv1.Worker_Connect_FullMethodName {
		return nil
	}
	return status.Errorf(codes.PermissionDenied, "%s may not call %s", caller, method)
}

func authorizeCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := authorize(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func authorizeStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if err := authorize(stream.Context(), info.FullMethod); err != nil {
		return err
	}
	return handle(server, stream)
}
