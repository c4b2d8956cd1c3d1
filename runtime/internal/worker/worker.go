// Package worker serves the gRPC API through which a control plane runs actors on this machine.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/logarchive"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// Config is what a Worker needs.
type Config struct {
	// Host is open, and has a snapshot store.
	Host *actor.Host
	// RecordsDir keeps the actors' logs and audit records.
	RecordsDir string
	// Audit says how long audit logs are retained, and where they are shipped.
	Audit auditlog.Config
	// LogUploadInterval is how often the logs that have changed are copied to a shared snapshot store. Zero means never.
	LogUploadInterval time.Duration
	// Installation keeps those copies apart from the ones of other installations that share the store.
	Installation string
	// MaxActors bounds the sandboxes, golden builds included. Zero means no limit.
	MaxActors int
	// RegistryOnly refuses the image forms that name the worker's own files.
	RegistryOnly bool
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Worker implements workerv1.WorkerServer.
type Worker struct {
	workerv1.UnimplementedWorkerServer
	host    *actor.Host
	log     *slog.Logger
	records *recordStore
	metrics *metrics
	rescues rescues
	// archive is nil unless the logs are copied to a shared store.
	archive *logarchive.Archive

	maxActors    int
	registryOnly bool

	// mu guards what follows, and every entry's status. Nothing slow happens under it.
	mu       sync.Mutex
	entries  map[string]*entry
	watchers map[*watcher]struct{}
	// policyNews is nil unless a policy version waits to be sent to the watchers.
	policyNews *time.Timer
	sequence   uint64
	draining   bool
	closed     bool
	// lastShortage is when the machine last had no room for a sandbox.
	lastShortage time.Time
}

// entry is an actor's latest sandbox.
type entry struct {
	id    string
	actor *actor.Actor
	// status is replaced and never changed, so it can be sent without the lock.
	status *workerv1.ActorStatus
	// idleTimeout is zero where the actor never counts as idle.
	idleTimeout time.Duration
	// release lets go of the records.
	release func()
	// gone is closed once the sandbox is gone and the status says so.
	gone chan struct{}
}

// New returns a worker with the actors that the last one left running.
func New(config Config) (*Worker, error) {
	w, err := newWorker(config)
	if err != nil {
		return nil, err
	}
	w.metrics.countStock(w.host)
	w.adopt()
	w.archive = w.records.openArchive(config)
	return w, nil
}

func newWorker(config Config) (*Worker, error) {
	if err := os.MkdirAll(config.RecordsDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the directory for logs: %w", err)
	}
	w := &Worker{
		host:     config.Host,
		log:      config.Host.Logger,
		records:  newRecordStore(config),
		rescues:  rescues{open: map[string]*rescue{}, excluded: map[string]int{}},
		entries:  map[string]*entry{},
		watchers: map[*watcher]struct{}{},
	}
	w.maxActors, w.registryOnly = config.MaxActors, config.RegistryOnly
	w.metrics = newMetrics(config.Metrics, w.countPhase)
	return w, nil
}

// Close terminates every actor, but for those that could not be adopted, and refuses new ones.
func (w *Worker) Close() error { return w.shutDown((*actor.Actor).Terminate, w.backUpStopped) }

// shutDown calls end for each actor, and then last.
func (w *Worker) shutDown(end func(*actor.Actor) error, last func() error) error {
	defer w.host.Close()
	defer w.records.audit.Close()
	w.mu.Lock()
	w.closed = true
	entries := slices.Collect(maps.Values(w.entries))
	w.mu.Unlock()

	errs := make([]error, len(entries))
	var ends sync.WaitGroup
	for i, e := range entries {
		if !e.actor.Kept() {
			ends.Go(func() { errs[i] = w.end(e, end) })
		}
	}
	w.rescues.endAll()
	ends.Wait()
	errs = append(errs, last())
	if w.archive != nil {
		errs = append(errs, w.archive.Close())
	}
	return errors.Join(errs...)
}

// find returns an actor that has a sandbox, or is about to.
func (w *Worker) find(id string) (*entry, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := refuseKept(w.entries[id], codes.NotFound); err != nil {
		return nil, err
	}
	if e := w.entries[id]; e != nil && e.status.GetPhase() != workerv1.ActorStatus_FAILED {
		return e, nil
	}
	return nil, status.Errorf(codes.NotFound, "actor %q has no sandbox on this worker", id)
}

func invalid(err error) error { return status.Error(codes.InvalidArgument, err.Error()) }

// storeError says that it is the snapshot store that is unavailable, and not the worker.
func storeError(code codes.Code, message string) error {
	// It fails only for the code OK.
	detailed, _ := status.New(code, message).WithDetails(&workerv1.SnapshotStoreUnavailable{})
	return detailed.Err()
}

// rpcError gives an error of the packages below its gRPC code.
func rpcError(err error, otherwise codes.Code) error {
	code := otherwise
	switch {
	case err == nil:
		return nil
	case errors.Is(err, actor.ErrNotRunning), errors.Is(err, actor.ErrNotIdle), errors.Is(err, image.ErrInUse), errors.Is(err, snapshot.ErrWrongKey):
		code = codes.FailedPrecondition
	case errors.Is(err, actor.ErrTerminated):
		code = codes.Aborted
	case errors.Is(err, snapshot.ErrExists):
		code = codes.AlreadyExists
	case errors.Is(err, snapshot.ErrUnavailable):
		return storeError(code, err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		code = status.FromContextError(err).Code()
	}
	return status.Error(code, err.Error())
}
