package worker_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/attach"
	"github.com/sluice-dev/sluice/runtime/internal/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// nodeWorker is a node's worker and one sealed pod with no uplink. The test plays the shim and the operator.
type nodeWorker struct {
	workerv1.WorkerClient
	t                *testing.T
	socket, rootsDir string
	authority        *trust.Authority
	stop             func()
	outer, inner     *netns.Namespace
	events           grpc.ServerStreamingClient[workerv1.WatchEvent]
}

func startNodeWorker(t *testing.T) *nodeWorker {
	dir := t.TempDir()
	n := &nodeWorker{t: t, socket: filepath.Join(dir, "pods.sock"), rootsDir: filepath.Join(dir, "ca")}
	n.serve()

	var err error
	n.outer, err = netns.Create(filepath.Join(dir, "pod"))
	require.NoError(t, err, "this test needs root: run `sudo make test`")
	t.Cleanup(func() { _, _ = n.outer.Close(), netns.Unpin(n.outer.Path()) })
	require.NoError(t, n.outer.Do(func() error {
		uplink := netlink.NewVeth(netlink.LinkAttrs{Name: "eth0", TxQLen: -1})
		uplink.PeerName = "nowhere"
		require.NoError(t, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}))
		require.NoError(t, netlink.LinkAdd(uplink))
		return netlink.AddrAdd(uplink, &netlink.Addr{IPNet: netlink.NewIPNet(net.IP{192, 0, 2, 2})})
	}))
	seal, err := netns.SealPod(n.outer)
	require.NoError(t, err)
	t.Cleanup(func() { seal.Close() })
	n.inner = seal.Inner
	return n
}

// serve starts the worker, or the one that follows it.
func (n *nodeWorker) serve() {
	t, dir := n.t, filepath.Dir(n.socket)
	authority, err := trust.LoadOrCreate(n.rootsDir)
	require.NoError(t, err)
	n.authority = authority
	host := &actor.Host{Logger: slog.New(slog.DiscardHandler)}
	host.TrustDir, err = authority.WriteBundle(dir, nil)
	require.NoError(t, err)
	host.Gateway, err = gateway.New(gateway.Config{Authority: authority})
	require.NoError(t, err)
	pods, err := worker.NewPods(worker.Config{Host: host, RecordsDir: filepath.Join(dir, "records")})
	require.NoError(t, err)
	shims, err := worker.ListenForShims(n.socket)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	served := make(chan struct{})
	go func() {
		defer close(served)
		pods.Serve(ctx, shims)
	}()
	n.stop = func() { cancel(); <-served }
	t.Cleanup(n.stop)

	api, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	workerv1.RegisterWorkerServer(server, pods)
	go func() { _ = server.Serve(api) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(api.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	n.WorkerClient = workerv1.NewWorkerClient(conn)
	n.events, err = n.Watch(ctx, &workerv1.WatchRequest{})
	require.NoError(t, err)
}

func (n *nodeWorker) attach(id string) attach.Conn {
	conn, err := attach.Dial(n.socket, attach.Request{SandboxID: id, Namespace: "team", Name: "app", UID: "uid"}, n.outer.File())
	require.NoError(n.t, err)
	n.t.Cleanup(func() { conn.Close() })
	return conn
}

func (n *nodeWorker) await(wanted func(*workerv1.ActorStatus) bool) *workerv1.ActorStatus {
	for {
		event, err := n.events.Recv()
		require.NoError(n.t, err)
		if s := event.GetStatus(); s != nil && wanted(s) {
			return s
		}
	}
}

func (n *nodeWorker) awaitPhase(phase workerv1.ActorStatus_Phase) *workerv1.ActorStatus {
	return n.await(func(s *workerv1.ActorStatus) bool { return s.GetPhase() == phase })
}

func (n *nodeWorker) apply(version uint64) (uint64, error) {
	answer, err := n.ApplyPolicy(n.t.Context(), &workerv1.ApplyPolicyRequest{Id: "s1", Policy: &workerv1.Policy{Version: version}})
	return answer.GetVersion(), err
}

// ask sends a query from the sandbox.
func (n *nodeWorker) ask(name string) *dns.Conn {
	socket, err := n.inner.DialContext(n.t.Context(), "udp", "192.0.2.53:53")
	require.NoError(n.t, err)
	n.t.Cleanup(func() { socket.Close() })
	require.NoError(n.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	conn := &dns.Conn{Conn: socket}
	require.NoError(n.t, conn.WriteMsg(new(dns.Msg).SetQuestion(name+".", dns.TypeA)))
	return conn
}

func TestAPodIsServedFromItsFirstPolicyUntilItsShimLeaves(t *testing.T) {
	n := startNodeWorker(t)
	shim := n.attach("s1")
	assert.Equal(t, "uid", n.awaitPhase(workerv1.ActorStatus_STARTING).GetPod().GetUid())
	early := n.ask("skills.test")
	for _, sent := range []uint64{5, 4} {
		inForce, err := n.apply(sent)
		require.NoError(t, err)
		assert.EqualValues(t, 5, inForce)
	}
	answer, err := shim.Await(t.Context())
	require.NoError(t, err)
	assert.Contains(t, string(answer.Bundle), "BEGIN CERTIFICATE")
	_, err = early.ReadMsg()
	require.NoError(t, err, "a query from before the policy is decided by it")

	require.NoError(t, shim.Close())
	n.awaitPhase(workerv1.ActorStatus_GONE)
	_, err = n.apply(6)
	assert.Equal(t, codes.NotFound, status.Code(err))
	_, err = n.ask("skills.test").ReadMsg()
	require.ErrorContains(t, err, "refused")

	n.attach("s1")
	assert.Zero(t, n.awaitPhase(workerv1.ActorStatus_STARTING).GetPolicyVersion(), "a pod that returns waits for a policy again")
}

func TestAPodsFailedFetchIsReportedUntilItsStartupEnds(t *testing.T) {
	n := startNodeWorker(t)
	n.attach("s1")
	n.awaitPhase(workerv1.ActorStatus_STARTING)
	_, err := n.apply(1)
	require.NoError(t, err)
	n.ask("skills.test")
	stuck := n.await(func(s *workerv1.ActorStatus) bool { return s.GetPod().GetKeepsFailing() })
	assert.Equal(t, "Denied", stuck.GetFetchFailure().GetReason())
	assert.Contains(t, stuck.GetFetchFailure().GetMessage(), "skills.test")

	_, err = n.EndStartup(t.Context(), &workerv1.EndStartupRequest{Id: "s1"})
	require.NoError(t, err)
	n.await(func(s *workerv1.ActorStatus) bool { return s.GetFetchFailure() == nil })
}

func TestAPodThatEndsJustAfterAFailedFetchStillReportsIt(t *testing.T) {
	n := startNodeWorker(t)
	shim := n.attach("s1")
	n.awaitPhase(workerv1.ActorStatus_STARTING)
	_, err := n.apply(1)
	require.NoError(t, err)
	_, err = n.ask("skills.test").ReadMsg()
	require.NoError(t, err)
	require.NoError(t, shim.Close())
	gone := n.awaitPhase(workerv1.ActorStatus_GONE)
	assert.Contains(t, gone.GetFetchFailure().GetMessage(), "skills.test")
	assert.NotNil(t, gone.GetPod().GetFailedAt())
}

func TestANodesWorkerRefusesWhatWouldDisturbItsPods(t *testing.T) {
	n := startNodeWorker(t)
	n.attach("s1")
	n.awaitPhase(workerv1.ActorStatus_STARTING)
	for id, cause := range map[string]string{"../s1": "id", "s1": "in use"} {
		_, err := n.attach(id).Await(t.Context())
		assert.ErrorContains(t, err, cause)
	}
	_, err := worker.ListenForShims(n.socket)
	require.ErrorContains(t, err, "another worker")
	_, err = n.Run(t.Context(), &workerv1.RunRequest{})
	assert.Equal(t, codes.Unimplemented, status.Code(err))
	_, err = n.apply(1)
	assert.NoError(t, err)
}

func TestAPodKeepsItsRootThroughARotationAndARestartOfItsWorker(t *testing.T) {
	n := startNodeWorker(t)
	// start returns the shim, and the roots that it is given.
	start := func() (attach.Conn, *x509.CertPool) {
		shim := n.attach("s1")
		n.awaitPhase(workerv1.ActorStatus_STARTING)
		_, err := n.apply(1)
		require.NoError(t, err)
		answer, err := shim.Await(t.Context())
		require.NoError(t, err)
		roots := x509.NewCertPool()
		require.True(t, roots.AppendCertsFromPEM(answer.Bundle))
		return shim, roots
	}
	// The gateway completes the handshake itself, in order to say that nothing is granted.
	handshake := func(roots *x509.CertPool) error {
		conn, err := n.inner.DialContext(t.Context(), "tcp", "192.0.2.80:443")
		require.NoError(t, err)
		defer conn.Close()
		return tls.Client(conn, &tls.Config{ServerName: "api.test", RootCAs: roots}).HandshakeContext(t.Context())
	}
	_, old := start()
	require.NoError(t, trust.Update(n.rootsDir, func(k *trust.Keyring) error {
		defer k.Promote()
		return k.Stage()
	}))
	require.NoError(t, n.authority.Reload())
	require.NoError(t, handshake(old))
	n.stop()
	n.serve()
	shim, _ := start()
	require.NoError(t, handshake(old))

	require.NoError(t, shim.Close())
	n.awaitPhase(workerv1.ActorStatus_GONE)
	_, current := start()
	require.NoError(t, handshake(current))
	assert.ErrorContains(t, handshake(old), "unknown authority")
}
