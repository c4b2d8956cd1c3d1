// Package operator wires the reconcilers, the router and the service to a store and a Platform, which is one machine
// or a cluster.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sluice-dev/sluice/egress/issuer"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/api"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/gateways"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/operator/internal/keys"
	"github.com/sluice-dev/sluice/operator/internal/link"
	"github.com/sluice-dev/sluice/operator/internal/orphans"
	"github.com/sluice-dev/sluice/operator/internal/pods"
	"github.com/sluice-dev/sluice/operator/internal/retain"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/router"
	"github.com/sluice-dev/sluice/operator/internal/service"
	"github.com/sluice-dev/sluice/operator/internal/spares"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/throttle"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/internal/workers"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// DefaultDomain ends the router's host names unless Config says otherwise.
const DefaultDomain = "sluice.localhost"

// Config is what an Operator works with. Store, Deletions and Platform are required. The first two stay the caller's to close.
type Config struct {
	Store    store.Store
	Platform Platform
	// StoreRestored means that the store may have just come from a backup, so that its expiries may be out of date.
	StoreRestored bool
	// Deletions keeps the deletions that have failed so far.
	Deletions retain.Deletions
	// Root is a certificate of the installation's own. It tells its snapshots from others' in a shared snapshot store.
	Root    []byte
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Domain ends the host names of actors: NAME.NAMESPACE.DOMAIN.
	Domain string
	// RouterURL is where callers reach the router, for signed links. Its host is Domain, and the default is https://DOMAIN.
	RouterURL string
	// TrustedProxies may tell the router who their callers are.
	TrustedProxies []netip.Prefix
	// Stopping, unless nil, reports whether this process has begun to stop, which ends calls that their callers have not given up.
	Stopping func() bool
	// RouterToken, unless empty, is a bearer token that the router's callers must send in Sluice-Authorization, or in
	// Authorization when that header is absent. Actors never see it.
	RouterToken string
	// PolicyTimeout is the deadline of one policy update. The default is five seconds.
	PolicyTimeout time.Duration
	// BuildRetry is the wait after a failed pull or golden build. It doubles up to five minutes. The default is a second.
	BuildRetry time.Duration
	Models     Models
	// Issuer signs actors' tokens. Without one, the requests that need a token fail.
	Issuer *issuer.Issuer
}

// Operator reconciles one store against its workers. It is started once and stopped once.
type Operator struct {
	store     store.Store
	hub       *await.Hub
	platform  Platform
	models    Models
	workers   *workers.Set
	delivery  *delivery.Delivery
	collector *retain.Collector
	isolator  *orphans.Isolator
	grants    *grants.Controller
	actors    *actor.Controller
	spares    *spares.Controller
	jobs      *jobs.Controller
	gateways  *gateways.Controller
	router    *router.Router
	service   service.Config
	keys      *keys.Gate
	api       func() http.Handler
	pods      *pods.Controller

	reconcilers []reconciler

	// life ends the reconcilers, which running counts.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	unwatch func()
	stop    sync.Once
}

type reconciler interface {
	Observe(store.Change)
	Run(context.Context)
}

// New returns an operator that does nothing until Start.
func New(config Config) (*Operator, error) {
	if config.Store == nil || config.Deletions == nil || config.Platform.Connect == nil {
		return nil, errors.New("an operator needs a store, a place for its pending deletions, and a platform")
	}
	domain := strings.ToLower(strings.Trim(cmp.Or(config.Domain, DefaultDomain), "."))
	if len(validation.IsDNS1123Subdomain(domain)) > 0 {
		return nil, fmt.Errorf("%q is not a domain: write one such as %s", config.Domain, DefaultDomain)
	}
	routerURL, err := link.ParseRouterURL(cmp.Or(config.RouterURL, "https://"+domain), domain)
	if err != nil {
		return nil, err
	}
	links := link.Signer{Key: link.KeyFrom(config.Models.Key), Router: routerURL}
	s, log := config.Store, cmp.Or(config.Logger, slog.Default())
	timeout, retry := cmp.Or(config.PolicyTimeout, 5*time.Second), cmp.Or(config.BuildRetry, time.Second)
	if config.Metrics == nil {
		config.Metrics = prometheus.NewRegistry()
	}
	o := &Operator{
		store: s, hub: await.NewHub(), platform: config.Platform, models: config.Models, unwatch: func() {},
		workers: workers.New(s, config.Platform.SharedNamespace, log), keys: keys.NewGate(s, log),
	}
	o.keys.RefreshWith(config.Platform.RefreshKey)
	metrics, err := delivery.NewMetrics(config.Metrics)
	if err := errors.Join(err, config.Metrics.Register(o.workers)); err != nil {
		return nil, fmt.Errorf("register the operator's metrics: %w", err)
	}
	o.router, err = router.New(router.Config{
		Actors: actor.Requester{Store: s, Hub: o.hub}, WorkerOf: o.workers.ClientOf, Log: log, Metrics: config.Metrics,
		Domain: domain, Token: config.RouterToken, LinkKey: links.Key, TrustedProxies: config.TrustedProxies,
	})
	if err != nil {
		return nil, fmt.Errorf("register the router's metrics: %w", err)
	}
	if config.Issuer != nil {
		o.router.Issuer = func(context.Context) (issuer.Published, error) { return config.Issuer.Published() }
	}
	o.life, o.end = context.WithCancel(context.Background())
	o.delivery = delivery.New(o.workers, log, metrics, timeout)
	tokens := grants.NewTokens(config.Issuer, log)
	if tokens != nil {
		o.delivery.KeepRenewing(tokens)
	}
	backlog := retain.NewBacklog(config.Deletions)
	finder := &orphans.Finder{Store: s, Installation: orphans.InstallationOf(config.Root), Workers: o.workers.Clients, Deleting: backlog.Has}
	o.collector = retain.NewCollector(retain.Config{Store: s, Workers: o.workers, Orphans: finder, Backlog: backlog, Log: log})
	o.isolator = orphans.NewIsolator(finder, o.workers, o.delivery, log)
	issuer := grants.Issuer{Key: config.Models.Key, Listener: config.Models.Listener, Tokens: tokens}
	o.pods = pods.NewController(pods.Config{
		Cluster: config.Platform.Pods, Store: s, Delivery: o.delivery, Issuer: issuer, Log: log, CallTimeout: timeout, Changed: o.Changed,
	})
	runner := config.Platform.Jobs(o)
	o.jobs = jobs.NewController(s, runner, log, retry)
	o.grants = grants.NewController(grants.Config{
		Store: s, Delivery: o.delivery, Issuer: issuer, Log: log, Pods: o.pods, JobRecipients: runner.Recipients, SlowWrites: o.workers.NeedsPlacement,
	})
	revisions := revision.NewController(revision.Config{
		Store: s, Workers: o.workers, Delivery: o.delivery, Collector: o.collector, Log: log, FirstRetry: retry,
	})
	o.actors = actor.NewController(actor.Config{
		Store: s, Workers: o.workers, Delivery: o.delivery, Collector: o.collector, Log: log, Drain: o.router.Drain,
		PersistGrants: o.grants.PersistOwn, StoreRestored: config.StoreRestored,
	})
	o.router.Actors.Controller = o.actors
	o.spares = spares.NewController(s, o.workers, log)
	o.gateways = gateways.NewController(s, config.Platform.Gateways(o), log)
	o.service = service.Config{
		Store: s, Hub: o.hub, Actors: o.router.Actors, Orphans: finder, Links: links, Keys: o.keys,
		Stopping: func() bool { return o.hub.Life().Err() != nil || config.Stopping != nil && config.Stopping() },
		Workers:  o.workers.Clients, WorkerOf: o.workers.WorkerOf, Platform: config.Platform.Service(o),
	}
	o.api = sync.OnceValue(func() http.Handler {
		return api.New(api.Config{Service: o.service, Limits: throttle.Defaults, Log: log, Metrics: config.Metrics})
	})
	o.reconcilers = []reconciler{o.grants, revisions, o.actors, o.jobs, o.gateways, o.spares, o.collector, o.isolator, o.pods}
	o.setHooks()
	return o, nil
}

// setHooks sends what the workers report to the reconcilers that must act on it.
func (o *Operator) setHooks() {
	o.delivery.Hooks = delivery.Hooks{
		Policy: o.grants.Policy, Acknowledged: o.grants.Acknowledged, Progressed: o.grants.Progressed, Outdated: o.grants.Outdated,
	}
	o.workers.Hooks = workers.Hooks{
		Changed: func(id string) { o.Changed(o.delivery.State(id).Owner) },
		Recheck: func(id string) {
			o.delivery.Recheck(id)
			// Through the store, since the sandbox may be no recipient yet.
			for _, owner := range workerid.Owners(o.store, id) {
				o.Changed(store.KeyOf(owner))
			}
		},
		Joined: func() {
			o.isolator.Check()
			o.collector.SweepSoon()
			o.spares.Resend()
		},
		Ended: o.delivery.Leave, Orphaned: o.isolator.Check, Missed: o.collector.Postpone, Nodes: o.pods,
	}
}

// Router returns the handler that sends requests to actors. Serve it once Start has returned.
func (o *Operator) Router() http.Handler { return o.router }

// Control returns a handler of the service. Serve it once Start has returned. Without an interceptor that refuses calls,
// serve it only on a socket that root alone can open.
func (o *Operator) Control(interceptors ...connect.Interceptor) http.Handler {
	return service.NewHandler(o.service, interceptors...)
}

// API returns the handler for callers who have a key: the service, and E2B's protocol. Serve it with api.Serve, once Start has returned.
func (o *Operator) API() http.Handler { return o.api() }

// Keys returns the gate for callers who have an API key. It is also the interceptor for their calls.
func (o *Operator) Keys() *keys.Gate { return o.keys }

// Start returns once the workers are known and every object is queued for replay. ctx bounds only that:
// the operator runs until Shutdown or Stop.
func (o *Operator) Start(ctx context.Context) error {
	if err := o.collector.Backlog.Load(ctx); err != nil {
		return err
	}
	o.workers.Start()
	if err := o.platform.Connect(ctx, o); err != nil {
		o.Stop()
		return err
	}
	// Before any reconciler runs, or grants would be called applied without the sandboxes that are already there.
	o.adopt()
	o.unwatch = o.store.Watch(o.observe)
	for _, kind := range v1alpha1.Kinds {
		for _, obj := range o.store.List(kind, "") {
			o.observe(store.Change{New: obj})
		}
	}
	for _, r := range o.reconcilers {
		o.running.Go(func() { r.Run(o.life) })
	}
	return nil
}

func (o *Operator) observe(change store.Change) {
	for _, r := range o.reconcilers {
		r.Observe(change)
	}
	o.keys.Observe(change)
	o.hub.Notify(change)
}

// adopt makes recipients of the sandboxes that an earlier operator left.
func (o *Operator) adopt() {
	for _, id := range o.workers.IDs() {
		owners := workerid.Owners(o.store, id)
		if len(owners) == 0 || o.workers.Status(id).GetPhase() == workerv1.ActorStatus_FAILED {
			continue
		}
		bound := owners[0]
		if actor, ok := bound.(*v1alpha1.Actor); ok {
			bound = o.store.Get(store.Beside(actor, v1alpha1.KindRevision, actor.Status.Revision))
		}
		if bound != nil {
			o.delivery.Adopt(id, store.KeyOf(owners[0]), bound)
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
		o.delivery.Close()
		o.workers.Close()
		o.router.Close()
	})
}
