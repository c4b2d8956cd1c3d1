package revision

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/retain"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workers"
)

const (
	lastRetry = 5 * time.Minute
	// minBuilds leaves room beside a few builds that hang until their probes time out.
	minBuilds = 4
)

// Config is what a Controller works with.
type Config struct {
	Store     store.Store
	Workers   *workers.Set
	Delivery  *delivery.Delivery
	Collector *retain.Collector
	Log       *slog.Logger
	// FirstRetry is the wait after a failed pull or build. It doubles with each failure, up to five minutes.
	FirstRetry time.Duration
}

// Controller reconciles sources and their revisions.
type Controller struct {
	Config
	sources, revisions *queue.Queue
	backOff            *backoff.PerKey[store.Key]

	// images is held for reading from the pinning of an image until a revision refers to it.
	images sync.RWMutex

	// life is the context of Run. Builds outlive the reconciliation that starts them.
	life     context.Context
	slots    *semaphore.Weighted
	building sync.WaitGroup

	mu sync.Mutex
	// builds holds the builds under way, by the worker's id for them.
	builds map[string]*build
	// notBefore holds the end of each revision's back-off.
	notBefore map[store.Key]time.Time
}

// NewController returns a controller that needs Observe called for each change of the store.
func NewController(config Config) *Controller {
	c := &Controller{
		Config:    config,
		backOff:   &backoff.PerKey[store.Key]{Policy: backoff.Policy{First: config.FirstRetry, Max: lastRetry}},
		slots:     semaphore.NewWeighted(int64(max(runtime.NumCPU(), minBuilds))),
		builds:    map[string]*build{},
		notBefore: map[store.Key]time.Time{},
	}
	c.sources = queue.New("source", config.Log, c.reconcileSource)
	c.revisions = queue.New("revision", config.Log, c.reconcileRevision)
	return c
}

// Run works until ctx ends, and returns once every build has been undone.
func (c *Controller) Run(ctx context.Context) {
	c.life = ctx
	queue.RunAll(ctx, c.sources, c.revisions)
	c.building.Wait()
}

// Observe queues the work that a change causes.
func (c *Controller) Observe(change store.Change) {
	key := store.KeyOf(change.Object())
	switch obj := change.Object().(type) {
	case *corev1.Secret:
		for _, referrer := range c.Store.Select(store.Referrers(key)) {
			switch referrer := referrer.(type) {
			case *v1alpha1.SandboxTemplate:
				if slices.Contains(referrer.Spec.ImagePullSecrets, v1alpha1.LocalRef{Name: key.Name}) {
					c.withAgents(store.KeyOf(referrer), c.sources.Interrupt)
				}
			case *v1alpha1.Revision:
				c.revisions.Add(store.KeyOf(referrer))
			}
		}
	case v1alpha1.Source:
		if change.SpecChanged() {
			c.withAgents(key, c.sources.Interrupt)
		}
		c.queueRevisions(obj.GetUID())
	case *v1alpha1.Revision:
		c.revisions.Add(key)
		c.sources.Add(store.Beside(obj, obj.Spec.SourceRef.Kind, obj.Spec.SourceRef.Name))
	case *v1alpha1.ModelGateway:
		for _, agent := range store.Select[*v1alpha1.Agent](c.Store, store.Referrers(key)) {
			c.sources.Add(store.KeyOf(agent))
		}
	case *v1alpha1.WorkerPool:
		if change.SpecChanged() {
			c.observePool(key)
		}
	case *v1alpha1.Checkpoint:
		c.queueReleased(change)
	case *v1alpha1.Actor:
		c.queueReleased(change)
		if bound := Of(c.Store, obj); bound != nil && Rebuilding(bound) {
			c.revisions.Add(store.KeyOf(bound))
		}
	}
}

// queueReleased queues the revisions that an actor or a checkpoint no longer holds.
func (c *Controller) queueReleased(change store.Change) {
	kept := v1alpha1.HeldBy(change.New).Revisions
	for _, name := range v1alpha1.HeldBy(change.Old).Revisions {
		if !slices.Contains(kept, name) {
			c.revisions.Add(store.Beside(change.Old, v1alpha1.KindRevision, name))
		}
	}
}

// withAgents calls add for a source and for the agents that use it as their template.
func (c *Controller) withAgents(source store.Key, add func(store.Key)) {
	add(source)
	for _, agent := range c.Store.Select(store.Referrers(source)) {
		add(store.KeyOf(agent))
	}
}

func (c *Controller) queueRevisions(source types.UID) {
	for _, revision := range c.Store.Select(store.RevisionsOf(source)) {
		c.revisions.Add(store.KeyOf(revision))
	}
}
