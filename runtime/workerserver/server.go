// Package workerserver starts a worker in this process and serves its API: on a socket for one machine, and over
// mutual TLS for a pool or a node.
package workerserver

import (
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/internal/worker"
	"github.com/sluice-dev/sluice/runtime/internal/workspace"
	"github.com/sluice-dev/sluice/runtime/machine"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// Config is what every kind of worker is given.
type Config struct {
	machine.Config
	// RunscTimeout bounds one call of runsc.
	RunscTimeout time.Duration
	// AuditSink is a file that also gets every audit record, "-" for standard output, or empty.
	AuditSink      string
	AuditRetention time.Duration
	// SnapshotStore is the URL of a bucket, or empty. SnapshotCacheBytes bounds the local copies of what is there.
	SnapshotStore      string
	SnapshotCacheBytes int64
	// SnapshotKeyFile has one machine's keys for the bucket, in place of those in the state directory.
	SnapshotKeyFile string
	// RecoverPlainSnapshots allows the recovery of the first release's orphans in the bucket, which cannot be authenticated.
	RecoverPlainSnapshots bool
	// RestoreCacheBytes bounds the images that are kept ready to restore.
	RestoreCacheBytes int64
	// WorkspaceCacheBytes bounds the files of suspended actors that are kept ready to mount.
	WorkspaceCacheBytes int64
	// DiskFreePercent is how much of the disk actors' files and the caches leave free.
	DiskFreePercent int
}

// DefaultRunscTimeout suits a machine that is not overloaded.
const DefaultRunscTimeout = runsc.DefaultTimeout

// maxMessageBytes leaves room for a policy with many large Secrets, and for the list of every snapshot.
const maxMessageBytes = 64 << 20

// Server is a worker that has yet to start. What it starts, it adds to its process.
type Server struct {
	process *process.Process
	config  Config
	machine *machine.Machine
	// poolKeys are the operator's keys for the bucket. They are never written to this machine's disk.
	poolKeys snapshotkey.Ring
}

// New checks the machine, and creates nothing.
func New(p *process.Process, config Config) (*Server, error) {
	m, err := machine.Prepare(config.Config)
	if err != nil {
		return nil, err
	}
	m.Runsc.Timeout = config.RunscTimeout
	if _, err := m.Runsc.Build(); err != nil {
		return nil, err
	}
	return &Server{process: p, config: config, machine: m}, nil
}

// GatewayConfig configures a gateway that refuses to dial the listeners which the process has opened so far.
func (s *Server) GatewayConfig() gateway.Config {
	config := s.machine.Gateway
	config.OwnListeners, config.Logger = s.process.Listeners(), s.process.Log
	return config
}

// newHost comes after the process's last TCP listener is open.
func (s *Server) newHost(authority *trust.Authority) (*actor.Host, error) {
	s.machine.Gateway = s.GatewayConfig()
	s.machine.Gateway.Authority, s.machine.Gateway.Metrics = authority, s.process.Registry
	return s.machine.NewHost(statedir.Sandboxes)
}

// openRecords comes before the worker is served, so that the audit sink is closed after the last record.
func (s *Server) openRecords(config *worker.Config) error {
	config.RecordsDir, config.Metrics = s.config.StateDir.Path(statedir.Records), s.process.Registry
	config.Audit.Retention = s.config.AuditRetention
	if s.config.AuditSink == "" {
		return nil
	}
	shipper, err := auditlog.Ship(s.config.AuditSink, s.process.Log, s.process.Registry)
	if err != nil {
		return fmt.Errorf("--audit-log: %w", err)
	}
	s.process.Defer(shipper.Close)
	config.Audit.Shipper = shipper
	return nil
}

// newWorker opens a worker that runs actors. The caller has locked the state directory.
func (s *Server) newWorker(authority *trust.Authority, config worker.Config) (_ *worker.Worker, err error) {
	if config.Host, err = s.newHost(authority); err != nil {
		return nil, err
	}
	if err := s.openRecords(&config); err != nil {
		return nil, err
	}
	if config.Host.Snapshots, err = s.openSnapshots(); err != nil {
		return nil, err
	}
	if config.Host.Workspaces, err = workspace.Open(s.config.StateDir.Path(statedir.Workspaces), config.Host.Snapshots, s.process.Log); err != nil {
		return nil, err
	}
	config.Host.Workspaces.Cache(s.config.WorkspaceCacheBytes)
	config.Host.Workspaces.LeaveFree(s.config.DiskFreePercent)
	if err := config.Host.Open(); err != nil {
		return nil, err
	}
	if err := s.keepBuilds(config.Host); err != nil {
		return nil, err
	}
	return worker.New(config)
}

func (s *Server) openSnapshots() (*snapshot.Store, error) {
	store, err := snapshot.Open(s.config.StateDir.Path(statedir.Snapshots))
	if err != nil {
		return nil, err
	}
	store.CacheImages(s.config.RestoreCacheBytes)
	return store, s.shareSnapshots(store)
}

// keepBuilds gives an open host the runsc builds that its snapshots and sandboxes need, and removes the others.
func (s *Server) keepBuilds(host *actor.Host) (err error) {
	if host.Builds, err = runsc.OpenLibrary(s.config.StateDir.Path(statedir.Builds), host.Runsc); err != nil {
		return err
	}
	needed, err := host.Snapshots.RunscBuilds()
	running, unknown := host.RunscVersions()
	err = errors.Join(err, unknown)
	// A bucket may hold snapshots of which there is no copy here.
	if err == nil && s.config.SnapshotStore == "" {
		err = host.Builds.Prune(append(needed, running...))
	}
	if err != nil {
		s.process.Log.Warn("earlier runsc builds are all kept", "error", err)
	}
	// A full disk must not keep the daemon from adopting its actors.
	if err := host.Builds.Keep(); err != nil {
		s.process.Log.Error("an upgrade would leave the snapshots without their runsc: free some space and restart first", "error", err)
	}
	return nil
}

// serve serves the worker API in the background. At a shutdown it calls stop, and then ends the calls in flight.
func (s *Server) serve(w workerv1.WorkerServer, stop func() error, listener net.Listener, options ...grpc.ServerOption) {
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(maxMessageBytes), grpc.WaitForHandlers(true))...)
	workerv1.RegisterWorkerServer(server, w)
	s.process.Go(func() error { return server.Serve(listener) })
	s.process.OnStop(func() error {
		defer server.Stop()
		return stop()
	})
}
