// Package process holds what every long-running Sluice program has: a log, metrics, listeners, readiness and an
// ordered shutdown.
package process

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-dev/sluice/internal/undo"
)

// Config says how a process reports on itself.
type Config struct {
	// Version is the program's, for the log.
	Version string
	// MetricsAddress is where ServeMonitoring listens. It may be empty.
	MetricsAddress      string
	LogFormat, LogLevel string
}

// Process is what a program has started. Each part adds its own stop. Only one goroutine may start and stop parts.
type Process struct {
	Config
	Log      *slog.Logger
	Registry *prometheus.Registry

	listeners []netip.AddrPort
	stops     undo.Stack
	ready     atomic.Bool
	stoppedBy atomic.Pointer[os.Signal]
	// failed gets the error of the first server that stops.
	failed chan error
}

// New returns a process that has started nothing. It is for a program that handles signals itself: see Run.
func New(config Config) (*Process, error) {
	log, err := newLogger(config.LogFormat, config.LogLevel)
	if err != nil {
		return nil, err
	}
	return &Process{Config: config, Log: log, Registry: prometheus.NewRegistry(), failed: make(chan error, 1)}, nil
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

// heapFloor is never touched, and so takes no memory. It counts as live heap, which spaces out the collections of a process
// that has little else: one would otherwise fall into every few starts of an actor, and delay that by milliseconds.
const heapFloor = 16 << 20

// Run calls start, and stops what that started on a signal, which also ends start's context, or when a server fails.
func Run(config Config, start func(context.Context, *Process) error) error {
	p, err := New(config)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(make([]byte, heapFloor))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, StopSignals(syscall.SIGUSR1)...)
	// Without this, a write to a closed standard error would kill the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		p.stoppedBy.Store(new(<-signals))
		stop()
	}()

	if err = start(ctx, p); err == nil {
		p.SetReady(true)
		select {
		case <-ctx.Done():
		case err = <-p.failed:
		}
		p.SetReady(false)
		p.Log.Info("shutting down")
	}
	return errors.Join(err, p.Stop())
}

// StopSignals returns more, SIGINT and SIGTERM, and SIGHUP unless that is ignored, as under nohup.
func StopSignals(more ...os.Signal) []os.Signal {
	if !signal.Ignored(syscall.SIGHUP) {
		more = append(more, syscall.SIGHUP)
	}
	return append(more, syscall.SIGINT, syscall.SIGTERM)
}

// StoppedBy is the signal that has asked Run to stop, or nil.
func (p *Process) StoppedBy() os.Signal {
	if by := p.stoppedBy.Load(); by != nil {
		return *by
	}
	return nil
}

// SetReady decides what /readyz answers.
func (p *Process) SetReady(ready bool) { p.ready.Store(ready) }

// Go runs a server in the background. Run shuts the process down when it returns.
func (p *Process) Go(serve func() error) {
	go func() {
		select {
		case p.failed <- serve():
		default:
		}
	}()
}

// OnStop adds the step that stops what was just started.
func (p *Process) OnStop(step func() error) { p.stops.Push(step) }

// Defer is OnStop for a step that cannot fail.
func (p *Process) Defer(step func()) {
	p.OnStop(func() error {
		step()
		return nil
	})
}

// Stop runs the steps of OnStop and Defer, newest first.
func (p *Process) Stop() error { return p.stops.Run() }
