// Package operator wires the reconcilers, the router and the control API to one store and one worker. Package
// cluster runs it on Kubernetes, with pools in place of that worker.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/fleet"
	"github.com/sluice-dev/sluice/operator/internal/gateways"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/pods"
	"github.com/sluice-dev/sluice/operator/internal/pools"
	"github.com/sluice-dev/sluice/operator/internal/retain"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/router"
	"github.com/sluice-dev/sluice/operator/internal/service"
	"github.com/sluice-dev/sluice/operator/internal/spares"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// DefaultDomain ends the router's host names unless Config says otherwise.
const DefaultDomain = "sluice.localhost"

// Config is what an Operator works with. Store, Deletions and Worker are required, and stay the caller's to close.
type Config struct {
	Store  store.Store
	Worker workerv1.WorkerClient
	// Deletions keeps the deletions that have failed so far.
	Deletions retain.Deletions
	// Root is a certificate of the installation's own. It tells its snapshots from others' in a shared snapshot store.
	Root []byte
	// WorkerName appears in the status of running actors.
	WorkerName string
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
	// Domain ends the host names of actors: NAME.NAMESPACE.DOMAIN.
	Domain string
	// RouterToken, unless empty, is a bearer token that the router's callers must send in Sluice-Authorization, or in
	// Authorization when that header is absent. Actors never see it.
	RouterToken string
	// PolicyTimeout is the deadline of one policy update. The default is five seconds.
	PolicyTimeout time.Duration
	// BuildRetry is the wait after a failed pull or golden build. It doubles up to five minutes. The default is a second.
	BuildRetry time.Duration
	Models     Models
	// Pods, Jobs and Gateways are for package cluster alone.
	Pods     *pods.Controller
	Jobs     ClusterJobs
	Gateways gateways.Host
	// Platform is a service.Machine unless it is set.
	Platform service.Platform
}

// Operator reconciles one store against one worker. It is started once and stopped once.
type Operator struct {
	store     store.Store
	hub       *await.Hub
	fleet     *fleet.Fleet
	keeper    *retain.Keeper
	isolator  *orphans.Isolator
	grants    *grants.Controller
	revisions *revision.Controller
	actors    *actor.Controller
	spares    *spares.Controller
	jobs      *jobs.Controller
	gateways  *gateways.Controller
	router    *router.Router
	service   service.Config
	// pools and pods are nil on one machine.
	pools *pools.Set
	pods  *pods.Controller

	// life ends the reconcilers, which running counts.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	unwatch func()
	stop    sync.Once
}

// New returns an operator that does nothing until Start.
func New(config Config) (*Operator, error) {
	if config.Store == nil || config.Deletions == nil || config.Worker == nil {
		return nil, errors.New("an operator needs a store, a place for its pending deletions, and a worker")
	}
	domain := strings.ToLower(strings.Trim(cmp.Or(config.Domain, DefaultDomain), "."))
	if len(validation.IsDNS1123Subdomain(domain)) > 0 {
		return nil, fmt.Errorf("%q is not a domain: write one such as %s", config.Domain, DefaultDomain)
	}
	s, worker, log := config.Store, config.Worker, cmp.Or(config.Logger, slog.Default())
	if config.Metrics == nil {
		config.Metrics = prometheus.NewRegistry()
	}
	metrics, err := fleet.NewMetrics(config.Metrics)
	if err != nil {
		return nil, fmt.Errorf("register the operator's metrics: %w", err)
	}

	o := &Operator{store: s, hub: await.NewHub(), unwatch: func() {}}
	o.pools, _ = worker.(*pools.Set)
	o.keeper = newKeeper(config, o.pools, log)
	o.router, err = router.New(router.Config{
		Actors: actor.Requester{Store: s, Hub: o.hub}, Worker: worker, Log: log, Metrics: config.Metrics,
		Domain: domain, Token: config.RouterToken,
	})
	if err != nil {
		return nil, fmt.Errorf("register the router's metrics: %w", err)
	}
	o.life, o.end = context.WithCancel(context.Background())
	o.fleet = fleet.New(worker, log, metrics, cmp.Or(config.PolicyTimeout, 5*time.Second))
	o.isolator = orphans.NewIsolator(o.keeper.Orphans, o.fleet, log)
	issuer, retry := config.Models.issuer(), cmp.Or(config.BuildRetry, time.Second)
	o.grants = grants.NewController(s, o.fleet, issuer, log)
	o.revisions = revision.NewController(revision.Config{
		Store: s, Worker: worker, Pools: o.pools, Fleet: o.fleet, Keeper: o.keeper, Log: log,
		Issuer: issuer, FirstRetry: retry,
	})
	o.actors = actor.NewController(actor.Config{
		Store: s, Worker: worker, WorkerName: config.WorkerName, Pools: o.pools, Fleet: o.fleet, Keeper: o.keeper, Log: log,
		Issuer: issuer, Drain: o.router.Drain,
	})
	o.router.Actors.Controller = o.actors
	o.service = service.Config{
		Store: s, Hub: o.hub, Actors: o.router.Actors, Orphans: o.keeper.Orphans, Workers: o.keeper.Orphans.Workers,
		WorkerOf: func(string) string { return config.WorkerName },
		Platform: cmp.Or[service.Platform](config.Platform, service.Machine{Store: s, Workers: o.keeper.Orphans.Workers, Ledger: config.Models.Ledger}),
	}
	if o.pools != nil {
		o.service.WorkerOf = o.pools.WorkerOf
	}
	o.spares = spares.NewController(s, worker, o.pools, log)
	var runner jobs.Runner = jobs.Machine{Store: s, Worker: worker, Fleet: o.fleet, Issuer: issuer}
	if config.Jobs != nil {
		runner = config.Jobs
		o.grants.CountJobs(config.Jobs.Standings)
	}
	o.jobs = jobs.NewController(s, runner, log, retry)
	o.gateways = gateways.NewController(s, cmp.Or(config.Gateways, config.Models.host(s)), log)
	o.fleet.Hooks = fleet.Hooks{Changed: o.Changed, Acknowledged: o.grants.Acknowledged, Retry: o.grants.Retry}
	if o.pods = config.Pods; o.pods != nil {
		o.grants.CountPods(o.pods)
		o.pods.OnPolicyChange(o.grants.PodsChanged)
		o.pods.OnJobChange(o.jobs.Changed)
	}
	return o, nil
}

func newKeeper(config Config, set *pools.Set, log *slog.Logger) *retain.Keeper {
	backlog := retain.NewBacklog(config.Deletions)
	finder := &orphans.Finder{Store: config.Store, Installation: orphans.InstallationOf(config.Root), Deleting: backlog.Names}
	keeper := retain.Config{Store: config.Store, Worker: config.Worker, Orphans: finder, Backlog: backlog, Log: log}
	if set != nil {
		finder.Workers, keeper.Purge = set.Workers, set.Purge
	} else {
		finder.Workers = func() map[string]workerv1.WorkerClient {
			return map[string]workerv1.WorkerClient{config.WorkerName: config.Worker}
		}
		keeper.Purge = func(ctx context.Context, request *workerv1.TerminateRequest) error {
			_, err := config.Worker.Terminate(ctx, request)
			return err
		}
	}
	return retain.NewKeeper(keeper)
}

// Router returns the handler that sends requests to actors. Serve it once Start has returned.
func (o *Operator) Router() http.Handler { return o.router }

// Control returns a handler of the service. Serve it once Start has returned. Without an interceptor that refuses calls,
// serve it only on a socket that root alone can open.
func (o *Operator) Control(interceptors ...connect.Interceptor) http.Handler {
	return service.NewHandler(o.service, interceptors...)
}

// Start returns once the worker's sandboxes are known and every object is queued for replay. ctx bounds only that:
// the operator runs until Shutdown or Stop.
func (o *Operator) Start(ctx context.Context) error {
	if err := o.keeper.Backlog.Load(ctx); err != nil {
		return err
	}
	if err := o.watch(ctx); err != nil {
		return err
	}
	// Before any reconciler runs, or grants would be called applied without the sandboxes that are already there.
	o.adopt()
	if o.pools == nil {
		o.serveGateways(ctx)
	}
	o.unwatch = o.store.Watch(o.observe)
	for _, kind := range v1alpha1.Kinds {
		for _, obj := range o.store.List(kind, "") {
			o.observe(store.Change{New: obj})
		}
	}
	for _, run := range []func(context.Context){o.grants.Run, o.revisions.Run, o.actors.Run, o.jobs.Run, o.gateways.Run, o.spares.Run, o.keeper.Run, o.isolator.Run} {
		o.running.Go(func() { run(o.life) })
	}
	if o.pods != nil {
		o.running.Go(func() { o.pods.Run(o.life) })
	}
	return nil
}

// watch has the fleet told of every sandbox. Pools wait for no worker, since they know where each actor may be.
func (o *Operator) watch(ctx context.Context) error {
	if o.pools == nil {
		return o.fleet.Watch(ctx)
	}
	return o.pools.Attach(pools.Hooks{
		Status: o.fleet.Use(o.pools), Recheck: o.recheck, Orphaned: o.isolator.Check, Missed: o.keeper.Postpone,
		Joined: func() {
			o.isolator.Check()
			o.keeper.SweepSoon()
			o.spares.Resend()
		},
	})
}

// recheck also reaches the actor of a sandbox that is not in the fleet yet.
func (o *Operator) recheck(id string) {
	o.fleet.Recheck(id)
	for _, owner := range workerid.Owners(o.store, id) {
		o.actors.Changed(store.KeyOf(owner))
	}
}

func (o *Operator) observe(change store.Change) {
	o.grants.Observe(change)
	o.revisions.Observe(change)
	o.actors.Observe(change)
	o.jobs.Observe(change)
	o.gateways.Observe(change)
	o.spares.Observe(change)
	o.keeper.Observe(change)
	o.isolator.Observe(change)
	if o.pods != nil {
		o.pods.Observe(change)
	}
	o.hub.Notify(change)
}

// adopt puts the sandboxes that an earlier operator left into the fleet.
func (o *Operator) adopt() {
	for _, id := range o.fleet.IDs() {
		owners := workerid.Owners(o.store, id)
		if len(owners) == 0 || o.fleet.Status(id).GetPhase() == workerv1.ActorStatus_FAILED {
			continue
		}
		bound := owners[0]
		if actor, ok := bound.(*v1alpha1.Actor); ok {
			bound = o.store.Get(store.Beside(actor, v1alpha1.KindRevision, actor.Status.Revision))
		}
		if bound != nil {
			o.fleet.Adopt(id, store.KeyOf(owners[0]), bound)
		}
	}
}

// Shutdown stops the reconcilers, ends the golden builds, and suspends the running actors without changing their
// specs, so that the next operator resumes them with their memory. Orphans are suspended too. Its error names those that
// are still running. Once ctx has ended it starts no suspend, but it finishes those that are under way.
func (o *Operator) Shutdown(ctx context.Context) (err error) {
	o.halt(func() { err = errors.Join(o.actors.SuspendAll(ctx), o.isolator.SuspendAll(ctx)) })
	return err
}

// Stop is Shutdown that leaves the running actors to the next operator.
func (o *Operator) Stop() { o.halt(func() {}) }

func (o *Operator) halt(last func()) {
	o.stop.Do(func() {
		o.hub.Stop()
		o.end()
		o.running.Wait()
		last()
		o.unwatch()
		o.fleet.Close()
		o.router.Close()
	})
}
