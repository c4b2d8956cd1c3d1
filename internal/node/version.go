package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	version "github.com/containerd/containerd/api/services/version/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

// CheckContainerd refuses containerd 1, which cannot run the shim, and where naming one runtime can drop the default one
// and so stop every pod of the node.
func (n Node) CheckContainerd(ctx context.Context, socket string) error {
	name, err := n.resolve(socket)
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+name, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	answer, err := version.NewVersionClient(conn).Version(ctx, &emptypb.Empty{}, grpc.WaitForReady(true))
	if err != nil {
		return fmt.Errorf("ask containerd at %s for its version: %w: name its socket with --containerd-socket", socket, err)
	}
	if strings.HasPrefix(strings.TrimPrefix(answer.GetVersion(), "v"), "1.") {
		return fmt.Errorf("this node has containerd %s, and its configuration was left as it is: upgrade it to 2.0 or later", answer.GetVersion())
	}
	return nil
}
