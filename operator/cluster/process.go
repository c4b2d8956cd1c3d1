package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/sendqueue"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// Process is what the operator, the router and a model gateway all need.
type Process struct {
	// API leaves it to the API server to limit the rate of requests. Kubernetes is a client of it.
	API        *rest.Config
	Kubernetes kubernetes.Interface
	// Namespace is Sluice's own, and PodName the process's.
	Namespace, PodName string
	// Listener is for HTTPS. Listeners are the addresses of it and of the metrics.
	Listener  net.Listener
	Listeners []netip.AddrPort
	Logger    *slog.Logger
	Metrics   prometheus.Registerer
	// Ready is called once the listener is being served.
	Ready func()
}

// RunInPod gives run a listener and the pod's own credentials. A signal ends run's context.
func RunInPod(config process.Config, listen string, run func(context.Context, Process) error) error {
	running, err := process.New(config)
	if err != nil {
		return err
	}
	ctrllog.SetLogger(logr.FromSlogHandler(running.Log.Handler()))
	klog.SetSlogLogger(running.Log)
	p := Process{Namespace: os.Getenv("POD_NAMESPACE"), PodName: os.Getenv("POD_NAME"), Logger: running.Log, Metrics: running.Registry}
	if p.API, err = rest.InClusterConfig(); err != nil || p.Namespace == "" {
		return fmt.Errorf("this command runs in a pod of the Helm chart: %w", cmp.Or(err, errors.New("POD_NAMESPACE is not set")))
	}
	p.API.QPS = -1
	if p.Kubernetes, err = kubernetes.NewForConfig(p.API); err != nil {
		return fmt.Errorf("connect to the API server: %w", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { running.SetReady(false) })
	p.Ready = func() {
		running.SetReady(true)
		p.Logger.Info("serving", "version", config.Version, "listen", listen)
	}
	if p.Listener, err = running.ListenTCP("--listen", listen); err == nil {
		_, err = running.ServeMonitoring()
	}
	if p.Listeners = running.Listeners(); err == nil {
		err = run(ctx, p)
	}
	if err != nil {
		// Nothing is wound down: a leader that has lost its lease must not act for another moment.
		return err
	}
	return running.Stop()
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

func (p Process) server(handler http.Handler, config *tls.Config) *http.Server {
	return &http.Server{
		Handler: handler, TLSConfig: config, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(p.Logger.Handler(), slog.LevelDebug), ConnState: sendqueue.Limit,
	}
}
