package node

import (
	"context"
	"net"
	"path/filepath"
	"testing"

	version "github.com/containerd/containerd/api/services/version/v1"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

type oldContainerd struct {
	version.UnimplementedVersionServer
}

func (oldContainerd) Version(context.Context, *emptypb.Empty) (*version.VersionResponse, error) {
	return &version.VersionResponse{Version: "v1.7.27"}, nil
}

func TestContainerdOneIsRefused(t *testing.T) {
	root := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(root, "c.sock"))
	require.NoError(t, err)
	server := grpc.NewServer()
	version.RegisterVersionServer(server, oldContainerd{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	require.ErrorContains(t, Node{Root: root}.CheckContainerd(t.Context(), "/c.sock"), "containerd v1.7.27")
}
