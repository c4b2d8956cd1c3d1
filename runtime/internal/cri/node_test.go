//go:build cri

// Package cri runs cri-tools' critest against the shim, on a containerd of its own. `make critest` runs it.
package cri

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/node"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const containerdSocket = "/run/containerd/containerd.sock"

// startWorker starts a node's worker, and stands in for the operator: every pod gets the empty policy.
func startWorker(t *testing.T) {
	authority, err := trust.LoadOrCreate(t.TempDir())
	require.NoError(t, err)
	host := &actor.Host{Logger: slog.Default()}
	host.TrustDir, err = authority.WriteBundle(t.TempDir(), nil)
	require.NoError(t, err)
	host.Gateway, err = gateway.New(gateway.Config{Authority: authority})
	require.NoError(t, err)
	pods, err := worker.NewPods(worker.Config{Host: host, RecordsDir: t.TempDir()})
	require.NoError(t, err)
	shims, err := worker.ListenForShims(worker.PodSocket)
	require.NoError(t, err)
	api, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	workerv1.RegisterWorkerServer(server, pods)
	var work sync.WaitGroup
	work.Go(func() { pods.Serve(t.Context(), shims) })
	work.Go(func() { _ = server.Serve(api) })
	t.Cleanup(work.Wait)
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient(api.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	client := workerv1.NewWorkerClient(conn)
	events, err := client.Watch(t.Context(), &workerv1.WatchRequest{})
	require.NoError(t, err)
	work.Go(func() {
		for event, err := events.Recv(); err == nil; event, err = events.Recv() {
			if status := event.GetStatus(); status.GetPhase() == workerv1.ActorStatus_STARTING {
				// A pod that misses its policy does not start, which critest reports.
				_, _ = client.ApplyPolicy(t.Context(), &workerv1.ApplyPolicyRequest{Id: status.GetId()})
			}
		}
	})
}

// containerdConfig is of version 2, as the cluster's tests cover version 3.
const containerdConfig = `version = 2
root = "%[1]s/root"
disabled_plugins = ["io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]
# gVisor's shim runs runsc to answer this, which a busy machine cannot do within the default.
timeouts = {"io.containerd.timeout.task.state" = "30s"}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "%[1]s/cni"}
registry = {config_path = "%[1]s/hosts"}

[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "sluice"
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}`

// startContainerd installs the shim as on a node, and starts a containerd that pulls every image from one registry.
func startContainerd(t *testing.T, registryURL string) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.toml":               fmt.Sprintf(containerdConfig, dir),
		"cni/pods.conflist":         cniConfig,
		"hosts/_default/hosts.toml": fmt.Sprintf("server = %q\n", registryURL),
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	shim, err := exec.LookPath("containerd-shim-sluice-v1")
	require.NoError(t, err)
	n := node.Node{Root: "/", Dir: filepath.Join(dir, "sluice"), Config: filepath.Join(dir, "config.toml"), Tell: func(line string) { t.Log(line) }}
	log, err := os.Create(filepath.Join(t.ArtifactDir(), "containerd.log"))
	require.NoError(t, err)
	defer log.Close()
	containerd := exec.CommandContext(t.Context(), "containerd", "--config", n.Config)
	containerd.Stderr = log
	n.Restart = func(context.Context) error { return containerd.Start() }
	require.NoError(t, n.Install(t.Context(), filepath.Dir(shim), node.Add))
	t.Cleanup(func() { _ = containerd.Wait() })
	require.Eventually(t, func() bool {
		return exec.Command("ctr", "--address", containerdSocket, "version").Run() == nil
	}, time.Minute, 100*time.Millisecond, "containerd did not start")
}
