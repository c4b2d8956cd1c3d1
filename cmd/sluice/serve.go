package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/internal/undo"
	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/store/embedded"
	"github.com/sluice-dev/sluice/runtime/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

type serveFlags struct {
	host                       hostFlags
	ingress, domain, tokenFile string
	metrics                    string
	logFormat, logLevel        string
}

func serveCommand(g *globals) *cobra.Command {
	f := &serveFlags{}
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon: worker, gateway, router and operator",
		Long: `Run the daemon: worker, gateway, router and operator, in one process on an embedded store.

On SIGINT or SIGTERM it suspends the running actors, and the next daemon resumes them.`,
		Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error { return serve(g, f) },
	}
	flags := command.Flags()
	flags.StringVar(&f.ingress, "ingress", "127.0.0.1:8000", "the router's `ADDRESS`")
	flags.StringVar(&f.domain, "ingress-domain", "sluice.localhost", "actors answer at NAME.NAMESPACE.`DOMAIN`")
	flags.StringVar(&f.tokenFile, "ingress-token-file", "", "a `FILE` with the bearer token that callers must send; needed off loopback")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics, /healthz and /readyz at this `ADDRESS`")
	flags.StringVar(&f.logFormat, "log-format", "json", "json or text")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	f.host.register(flags)
	return command
}

func newLogger(format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, fmt.Errorf("--log-level %q is not debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("--log-format %q is not json or text", format)
}

// daemon is what serve has started. Each part pushes its own stop.
type daemon struct {
	globals  *globals
	flags    *serveFlags
	log      *slog.Logger
	registry *prometheus.Registry
	stops    undo.Stack
	ready    atomic.Bool
	// failed gets the error of a server that has stopped by itself.
	failed chan error
}

func serve(g *globals, f *serveFlags) error {
	log, err := newLogger(f.logFormat, f.logLevel)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals()...)
	defer stop()
	// A log reader that has gone must not take the actors with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	d := &daemon{globals: g, flags: f, log: log, registry: prometheus.NewRegistry(), failed: make(chan error, 4)}
	if err = d.start(); err == nil {
		select {
		case <-ctx.Done():
		case err = <-d.failed:
		}
		d.ready.Store(false)
		log.Info("shutting down")
	}
	return errors.Join(err, d.stops.Run())
}

func (d *daemon) start() error {
	plan, err := d.flags.host.check()
	if err != nil {
		return err
	}
	if _, err := plan.runsc.Build(); err != nil {
		return err
	}
	// The store's lock makes this the only daemon, so it comes before anything is bound or collected.
	if err := makeStateDir(d.globals); err != nil {
		return err
	}
	store, err := embedded.Open(d.globals.path(storeFile))
	if err != nil {
		return err
	}
	d.stops.Push(store.Close)

	extras := hostExtras{dir: sandboxesDir, logger: d.log, metrics: d.registry}
	ingress, token, err := d.listenForIngress(&extras)
	if err != nil {
		return err
	}
	announcement := []slog.Attr{slog.String("version", version()), slog.String("ingress", ingress.Addr().String())}
	if d.flags.metrics != "" {
		listener, err := d.listenTCP("--metrics", d.flags.metrics, &extras)
		if err != nil {
			return err
		}
		d.serveHTTP(listener, d.monitoring())
		announcement = append(announcement, slog.String("metrics", listener.Addr().String()))
	}

	workerClient, err := d.startWorker(plan, extras)
	if err != nil {
		return err
	}
	name, _ := os.Hostname() // The name is only shown.
	op, err := operator.New(operator.Config{
		Store: store, Worker: workerClient, WorkerName: name, Logger: d.log, Metrics: d.registry,
		Domain: d.flags.domain, RouterToken: token,
	})
	if err != nil {
		return err
	}
	if err := op.Start(context.Background()); err != nil {
		return err
	}
	d.stops.Push(func() error { return op.Shutdown(context.Background()) })
	d.serveHTTP(ingress, op.Router())

	// The socket comes last, so that a daemon which answers is a whole one.
	socket, err := d.listenUnix(controlSocket)
	if err != nil {
		return err
	}
	d.ready.Store(true)
	d.serveHTTP(socket, op.Control())
	d.log.LogAttrs(context.Background(), slog.LevelInfo, "serving", announcement...)
	return nil
}

func (d *daemon) startWorker(plan *hostPlan, extras hostExtras) (workerv1.WorkerClient, error) {
	host, err := plan.build(d.globals, extras)
	if err != nil {
		return nil, err
	}
	if host.Snapshots, err = snapshot.Open(d.globals.path(snapshotsDir)); err != nil {
		return nil, err
	}
	if err := host.Open(); err != nil {
		return nil, err
	}
	w, err := worker.New(worker.Config{Host: host, RecordsDir: d.globals.path(recordsDir), Metrics: d.registry})
	if err != nil {
		return nil, err
	}
	socket, err := d.listenUnix(workerSocket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessageBytes), grpc.WaitForHandlers(true))
	workerv1.RegisterWorkerServer(server, w)
	go func() { d.failed <- server.Serve(socket) }()
	d.stops.Push(func() error {
		defer server.Stop()
		return w.Close()
	})

	conn, err := d.globals.dialWorker()
	if err != nil {
		return nil, err
	}
	d.stops.Push(conn.Close)
	return workerv1.NewWorkerClient(conn), nil
}

// listenForIngress binds the router's address only once it is known that callers there can be trusted or checked.
func (d *daemon) listenForIngress(extras *hostExtras) (_ net.Listener, token string, err error) {
	address, err := net.ResolveTCPAddr("tcp", d.flags.ingress)
	if err != nil {
		return nil, "", fmt.Errorf("%w: choose another address with --ingress HOST:PORT", err)
	}
	if token, err = d.routerToken(address.IP); err != nil {
		return nil, "", err
	}
	listener, err := d.listenTCP("--ingress", address.String(), extras)
	return listener, token, err
}

func (d *daemon) routerToken(ingress net.IP) (string, error) {
	if d.flags.tokenFile == "" {
		if !ingress.IsLoopback() {
			return "", fmt.Errorf("--ingress %s is not on loopback, so callers must authenticate: add --ingress-token-file", d.flags.ingress)
		}
		return "", nil
	}
	text, err := os.ReadFile(d.flags.tokenFile)
	token := strings.TrimSpace(string(text))
	if err == nil && token == "" {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return "", fmt.Errorf("--ingress-token-file: %w", err)
	}
	return token, nil
}

func (d *daemon) monitoring() http.Handler {
	d.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !d.ready.Load() {
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
