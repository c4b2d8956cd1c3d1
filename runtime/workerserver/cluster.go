package workerserver

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/runtime/internal/worker"
)

// ClusterConfig is what a worker needs in a pod.
type ClusterConfig struct {
	// Listen is the address of the worker API.
	Listen string
	Enroll pki.EnrollConfig
	// Pods makes it the worker of its node's pods, which runs no actors and ignores the fields below.
	Pods bool
	// MaxActors is zero for no limit.
	MaxActors int
	// DrainTimeout is how long a shutdown waits for the operator to suspend the actors.
	DrainTimeout      time.Duration
	LogUploadInterval time.Duration
}

// StartInCluster gets a certificate from the operator, and serves the worker API over mutual TLS.
func (s *Server) StartInCluster(ctx context.Context, config ClusterConfig) error {
	listener, err := s.process.ListenTCP("--listen", config.Listen)
	if err != nil {
		return err
	}
	if _, err := s.process.ServeMonitoring(); err != nil {
		return err
	}

	// Renewal goes on during a drain, so only the wait for the first certificate ends with ctx.
	life, end := context.WithCancel(context.Background())
	s.process.Defer(end)
	enrolled := context.AfterFunc(ctx, end)
	config.Enroll.Logger, config.Enroll.NeedsSnapshotKeys = s.process.Log, !config.Pods && s.config.SnapshotStore != ""
	identity, err := pki.Enroll(life, config.Enroll)
	enrolled()
	if err != nil {
		return err
	}
	if identity.Gateway == nil {
		return errors.New("the operator does not take this pod for a worker: check its ServiceAccount")
	}
	s.machine.Gateway.HopTLS, s.poolKeys = identity.ModelGatewayTLS, identity.SnapshotKeys

	if config.Pods {
		return s.servePods(identity, listener)
	}
	return s.serveActors(identity, listener, config)
}

// serveActors makes this one worker of a pool.
func (s *Server) serveActors(identity *pki.Credentials, listener net.Listener, config ClusterConfig) error {
	if err := s.config.StateDir.Lock(); err != nil {
		return err
	}
	w, err := s.newWorker(identity.Gateway, worker.Config{
		MaxActors: config.MaxActors, RegistryOnly: true, LogUploadInterval: config.LogUploadInterval, Installation: string(identity.Gateway.FirstID()),
	})
	if err != nil {
		return err
	}
	s.serve(w, w.Close, listener, mutualTLS(identity)...)
	s.process.OnStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), config.DrainTimeout)
		defer cancel()
		return w.Drain(ctx)
	})
	s.process.Log.Info("serving", "version", s.process.Version, "listen", listener.Addr().String())
	return nil
}

// servePods serves the node's pods to their shims, and to the operator at listener.
func (s *Server) servePods(identity *pki.Credentials, listener net.Listener) (err error) {
	var config worker.Config
	if config.Host, err = s.newHost(identity.Gateway); err != nil {
		return err
	}
	if err := s.openRecords(&config); err != nil {
		return err
	}
	pods, err := worker.NewPods(config)
	if err != nil {
		return err
	}
	shims, err := worker.ListenForShims(worker.PodSocket)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		pods.Serve(ctx, shims)
	}()
	s.serve(pods, func() error {
		stop()
		<-stopped
		return nil
	}, listener, mutualTLS(identity)...)
	s.process.Log.Info("serving pods", "version", s.process.Version, "listen", listener.Addr().String())
	return nil
}
