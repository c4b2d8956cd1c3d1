//go:build cluster

package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/roots"
)

// serveEcho returns the address of a TLS server that sends back what it gets.
func serveEcho(t *testing.T, config *tls.Config) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func echo(conn net.Conn) error {
	_, writeErr := conn.Write([]byte{1})
	_, readErr := conn.Read(make([]byte, 1))
	return errors.Join(writeErr, readErr)
}

func connect(address string, config *tls.Config) error {
	conn, err := tls.Dial("tcp", address, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return echo(conn)
}

// storeAsReleased writes the Secrets of the first release, and returns their roots.
func (c *controlPlane) storeAsReleased() (control *pki.CA, gateway []byte) {
	control, err := pki.NewCA()
	require.NoError(c.t, err)
	gateway, err = trust.NewRoot()
	require.NoError(c.t, err)
	for name, data := range map[string][]byte{controlRootSecret: control.PEM(), gatewayRootSecret: gateway} {
		c.create(&corev1.Secret{ObjectMeta: ownMeta(system, name), Immutable: new(true), Data: map[string][]byte{"root.pem": data}})
	}
	return control, gateway
}

// keyLine returns a line of the key in a PEM text that no other key has.
func keyLine(data []byte) string {
	_, key, _ := strings.Cut(string(data), "PRIVATE KEY-----\n")
	return strings.Split(key, "\n")[1]
}

func servesUnder(t *testing.T, authority *trust.Authority, rootPEM []byte) bool {
	leaf, err := authority.Leaf("api.test")
	require.NoError(t, err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(rootPEM)
	return connect(serveEcho(t, &tls.Config{Certificates: []tls.Certificate{*leaf}}), &tls.Config{ServerName: "api.test", RootCAs: pool}) == nil
}

func TestBothRootsRotateWithNoConnectionRefused(t *testing.T) {
	c := startControlPlane(t)
	oldControl, oldGateway := c.storeAsReleased()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	c.pod("leader", "operator")
	running.Go(func() {
		assert.NoError(t, RunOperator(ctx, OperatorConfig{
			Process: Process{
				API: c.operator, Kubernetes: kubernetes.NewForConfigOrDie(c.operator), Namespace: system, PodName: "leader",
				Listener: listener, Logger: log, Metrics: prometheus.NewRegistry(), Ready: func() {},
			},
			WorkerTemplate: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}},
		}))
	})
	c.eventually("the operator leads", func() bool { return len(c.status().Control) == 1 })
	require.Equal(t, string(oldControl.RootPEM()), c.published()[publishedRootKey])
	c.pod("standby", "operator")
	standby := c.replica("standby")
	running.Go(func() { assert.NoError(t, standby.Start(ctx)) })
	url := "https://" + listener.Addr().String()
	worker, router := c.enroll(ctx, url, "worker", componentWorker), c.enroll(ctx, url, "router", "router")

	// Each is set up once, as in a real pod.
	toWorker, toOperator := pki.Identity{Role: pki.Worker}, pki.Identity{Role: pki.Operator}
	workerAddress, standbyAddress := serveEcho(t, worker.ServerTLS(pki.Operator, pki.Router)), serveEcho(t, standby.identity.OpenTLS())
	routerToWorker, standbyToWorker, routerToStandby := router.ClientTLS(toWorker), standby.identity.ClientTLS(toWorker), router.ClientTLS(toOperator)
	open, err := tls.Dial("tcp", workerAddress, routerToWorker)
	require.NoError(t, err)
	defer open.Close()
	// until has only some pods' kubelets work, and checks every hop all the while.
	until := func(what string, done func(roots.Status) bool, mounted ...member) roots.Status {
		t.Helper()
		var status roots.Status
		c.eventually(what, func() bool {
			c.mount(mounted...)
			status = c.status()
			require.NoError(t, errors.Join(
				connect(workerAddress, routerToWorker), connect(workerAddress, standbyToWorker), connect(standbyAddress, routerToStandby), echo(open),
			), "%+v", status)
			return done(status)
		})
		return status
	}
	waitsFor := func(step roots.Step, name string) func(roots.Status) bool {
		return func(s roots.Status) bool { return s.Step == step && slices.Equal(s.WaitingFor, []string{name}) }
	}
	ask := func(request roots.Request) { require.NoError(t, c.user.Ask(ctx, request)) }

	// The holder of the old key has a session that it could resume.
	leaked := oldControl.Local(pki.Identity{Role: pki.Router})
	leakedToWorker := leaked.ClientTLS(toWorker)
	leakedToWorker.VerifyConnection, leakedToWorker.ClientSessionCache = nil, tls.NewLRUClientSessionCache(1)
	require.NoError(t, connect(workerAddress, leakedToWorker))

	first := c.status()
	ask(roots.Request{Replace: first.Current(roots.Control), Pause: true})
	until("only the router lags", waitsFor(roots.Adding, "pod/router"), worker)
	until("the rotation pauses", func(s roots.Status) bool { return s.Paused }, worker, router)
	assert.Equal(t, 2, strings.Count(c.published()[publishedRootKey], "BEGIN CERTIFICATE"))
	ask(roots.Request{Replace: first.Current(roots.Control)})
	until("only the worker has an old certificate", waitsFor(roots.Switching, "pod/worker"), router)
	late := c.enroll(ctx, url, "late", componentWorker)
	second := until("the rotation ends", func(s roots.Status) bool { return s.Step == "" }, worker, router, late)
	assert.Len(t, second.Control, 1)
	assert.NotEqual(t, first.Current(roots.Control), second.Current(roots.Control))
	require.NoError(t, connect(serveEcho(t, late.ServerTLS(pki.Router)), routerToWorker))
	require.Error(t, connect(workerAddress, leakedToWorker))
	require.Error(t, connect(standbyAddress, leakedToWorker))
	require.ErrorContains(t, connect(serveEcho(t, oldControl.Local(toWorker).PublicTLS()), routerToWorker), "unknown authority")
	assert.NotContains(t, c.secrets(), keyLine(oldControl.PEM()))
	assert.Equal(t, oldControl.RootPEM(), c.replica("next").installation())

	old := first.Current(roots.Gateway)
	ask(roots.Request{Replace: old})
	until("one worker lags", waitsFor(roots.Adding, "pod/late"), worker, router)
	assert.Equal(t, old, worker.Gateway.ID(), "no sandbox gets a root that another worker could not serve")
	until("all know the root", func(s roots.Status) bool { c.mountUpTo("4", late); return s.Step == roots.Switching }, worker, router)
	until("one worker has not switched", waitsFor(roots.Switching, "pod/late"), worker, router)
	current := worker.Gateway.ID()
	assert.NotEqual(t, old, current)
	assert.True(t, servesUnder(t, late.Gateway.Under(current), worker.Gateway.RootPEM()))
	assert.False(t, worker.Gateway.Replaced(old), "a golden snapshot that was rebuilt now might get the old root again")
	third := until("the rotation ends", func(s roots.Status) bool { return s.Step == "" }, worker, router, late)
	assert.Equal(t, current, third.Current(roots.Gateway))
	assert.True(t, third.Since.After(first.Since))
	assert.True(t, late.Gateway.Replaced(old))
	assert.True(t, servesUnder(t, late.Gateway.Under(old), oldGateway))
	assert.False(t, servesUnder(t, late.Gateway, oldGateway))
	assert.Contains(t, c.secrets(), keyLine(oldGateway))

	ask(roots.Request{Retire: []trust.RootID{old}})
	until("the root is retired", func(s roots.Status) bool { return s.Step == "" && s.StateOf(old) == trust.Retired }, worker, router, late)
	assert.False(t, servesUnder(t, late.Gateway.Under(old), oldGateway))
	assert.Equal(t, old, late.Gateway.FirstID())
	assert.NotContains(t, c.secrets(), keyLine(oldGateway))
}

// mountUpTo is mount for a kubelet that stops after a generation.
func (c *controlPlane) mountUpTo(generation string, m member) {
	if data := c.published(); data[pki.GenerationFile] <= generation {
		c.write(data, m)
	}
}

// replica starts with nothing in memory.
func (c *controlPlane) replica(name string) *rootStore {
	store, err := openRoots(c.t.Context(), c.objects, pki.Identity{Role: pki.Operator, Namespace: system, Name: name}, slog.New(slog.DiscardHandler))
	require.NoError(c.t, err)
	return store
}

func TestAnyLeaderGoesOnFromAnyPointAndRotatesOnce(t *testing.T) {
	c := startControlPlane(t)
	deposed := rotation{c.replica("deposed")}
	stale, err := deposed.refresh(t.Context())
	require.NoError(t, err)
	// Each pass has a new leader.
	passes := func() roots.Status {
		for range 10 {
			require.NoError(t, rotation{c.replica("leader")}.reconcile(t.Context()))
		}
		return c.status()
	}
	// A pod with no process, and one that never enrols, hold up nothing.
	stuck := c.pod("stuck", componentWorker)
	stuck.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
	require.NoError(t, c.admin.Status().Update(t.Context(), stuck))
	c.pod("job", "other")

	for round := range 2 {
		for _, kind := range []roots.Kind{roots.Gateway, roots.Control} {
			old := passes().Current(kind)
			require.NoError(t, c.user.Ask(t.Context(), roots.Request{Replace: old}))
			status := passes()
			assert.Empty(t, status.Step)
			assert.NotEqual(t, old, status.Current(kind))
			assert.Len(t, status.Gateway, round+2)
			assert.Equal(t, status, passes(), "the request was carried out again")
		}
	}
	require.ErrorContains(t, deposed.replace(t.Context(), stale, stale.state), "has been modified")

	service := &unstructured.Unstructured{}
	require.NoError(t, service.UnmarshalJSON([]byte(`{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
		"metadata": {"name": "v1alpha1.streams.sluice.dev"}, "spec": {"group": "streams.sluice.dev", "version": "v1alpha1",
		"groupPriorityMinimum": 100, "versionPriority": 100, "service": {"namespace": "sluice-system", "name": "sluice-router"}}}`)))
	c.create(service)
	require.NoError(t, c.user.Ask(t.Context(), roots.Request{Replace: c.status().Current(roots.Control)}))
	for _, step := range []roots.Step{roots.Adding, roots.Switching, roots.Dropping} {
		status := passes()
		require.Equal(t, step, status.Step)
		assert.Equal(t, []string{"apiservice/" + service.GetName()}, status.WaitingFor)
		patch := `{"spec": {"caBundle": "` + base64.StdEncoding.EncodeToString([]byte(c.published()[publishedRootKey])) + `"}}`
		require.NoError(t, c.admin.Patch(t.Context(), service, client.RawPatch(types.MergePatchType, []byte(patch))))
	}
	assert.Empty(t, passes().Step)

	c.create(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "app"}, Spec: corev1.PodSpec{
		NodeName: "node", RuntimeClassName: new("sluice"), Containers: []corev1.Container{{Name: "main", Image: "app"}},
	}})
	pods, err := c.user.Pods(t.Context())
	require.NoError(t, err)
	require.Len(t, pods, 1)
	assert.Equal(t, "app", pods[0].Name)
}
