package grants

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/queue"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// reportDelay keeps status writes from competing with a push for the disk. Most pushes end sooner and report then.
const reportDelay = 250 * time.Millisecond

// Config is what a Controller works with.
type Config struct {
	Store    store.Store
	Delivery *delivery.Delivery
	Issuer   Issuer
	Log      *slog.Logger
	Pods     Pods
	// JobRecipients returns all that must have a job's grants. What is no recipient of Delivery under the job's own
	// versions follows the persisted grants by itself.
	JobRecipients func(*v1alpha1.AgentSandbox) delivery.States
	// SlowWrites reports whether each actor's status takes a request of its own. Nobody then waits for those after a change.
	SlowWrites func() bool
}

// Controller reconciles grants. It waits for no sandbox, image or build.
type Controller struct {
	Config
	// pushes, reports and actorReports take holders, and policies takes EgressPolicies.
	pushes, reports, actorReports, policies *queue.Queue
}

// NewController returns a controller that needs Observe called for each change of the store.
func NewController(config Config) *Controller {
	c := &Controller{Config: config}
	c.pushes = queue.New("grants", c.Log, c.push)
	c.reports = queue.New("grants-applied", c.Log, c.report)
	c.actorReports = queue.New("policy-versions", c.Log, func(ctx context.Context, key store.Key) error {
		if holder := c.Store.Get(key); IsHolder(c.Store, holder) {
			return c.reportActors(ctx, c.recipients(holder))
		}
		return nil
	})
	c.policies = queue.New("policy", c.Log, c.reportPolicy)
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	queue.RunAll(ctx, c.pushes, c.reports, c.actorReports, c.policies)
}

// Observe queues the work that a change causes.
func (c *Controller) Observe(change store.Change) {
	key := store.KeyOf(change.Object())
	switch obj := change.Object().(type) {
	case *corev1.Secret, *v1alpha1.ModelGateway:
		c.pushReferrers(key)
	case *v1alpha1.EgressPolicy:
		if change.SpecChanged() {
			c.pushReferrers(key)
		} else if !slices.Equal(change.Old.GetFinalizers(), obj.Finalizers) {
			c.policies.Add(key)
		}
	case *v1alpha1.Revision:
		if change.SpecChanged() {
			c.pushes.Add(store.KeyOf(HolderOf(c.Store, obj)))
		}
	case *v1alpha1.Actor:
		c.observeActor(change, obj)
	case v1alpha1.Grantee:
		c.observeGrantee(change, obj)
	}
}

// pushReferrers queues the holders that depend on an object, and the policies whose status speaks of it.
func (c *Controller) pushReferrers(key store.Key) {
	var policies []store.Key
	if key.Kind == v1alpha1.KindEgressPolicy {
		policies = append(policies, key)
	}
	var delay time.Duration
	for _, referrer := range c.Store.Select(store.Referrers(key)) {
		if revision, ok := referrer.(*v1alpha1.Revision); ok && key.Kind == v1alpha1.KindModelGateway {
			referrer = HolderOf(c.Store, revision)
		}
		if v1alpha1.KindOf(referrer) == v1alpha1.KindEgressPolicy {
			policies = append(policies, store.KeyOf(referrer))
		} else if IsHolder(c.Store, referrer) {
			c.pushes.Add(store.KeyOf(referrer))
			delay = reportDelay
		}
	}
	for _, p := range policies {
		c.policies.AddAfter(p, delay)
	}
}

func (c *Controller) observeGrantee(change store.Change, source v1alpha1.Grantee) {
	job, _ := source.(*v1alpha1.AgentSandbox)
	if change.SpecChanged() || job != nil && job.Finished() {
		c.pushes.Add(store.KeyOf(source))
	}
	if change.New == nil {
		for _, revision := range c.Store.Select(store.RevisionsOf(source.GetUID())) {
			c.pushes.Add(store.KeyOf(revision))
		}
	}
	c.queuePolicies(change)
}

// queuePolicies queues the policies that a changed holder has or had.
func (c *Controller) queuePolicies(change store.Change) {
	holder := change.Object()
	grants, delay := Of(holder), time.Duration(0)
	if grants.AppliedVersion < grants.Version {
		delay = reportDelay
	}
	observed := grants.Policies
	if change.Old != nil {
		observed = slices.Concat(observed, Of(change.Old).Policies)
	}
	for _, p := range observed {
		c.policies.AddAfter(store.Beside(holder, v1alpha1.KindEgressPolicy, p.Name), delay)
	}
}

// Acknowledged is delivery.Hooks.Acknowledged.
func (c *Controller) Acknowledged(bound store.Key) {
	if holder := c.holderFor(bound); holder != nil && Of(holder).AppliedVersion < Of(holder).Version {
		c.reports.Add(store.KeyOf(holder))
	}
}

// Outdated is delivery.Hooks.Outdated.
func (c *Controller) Outdated(bound store.Key) {
	if holder := c.holderFor(bound); holder != nil {
		c.pushes.Add(store.KeyOf(holder))
	}
}

func (c *Controller) holderFor(key store.Key) v1alpha1.Object {
	bound := c.Store.Get(key)
	if revision, ok := bound.(*v1alpha1.Revision); ok {
		return HolderOf(c.Store, revision)
	}
	return bound
}

// recipients returns the sandboxes that a holder's grants are for.
func (c *Controller) recipients(holder v1alpha1.Object) delivery.States {
	switch holder := holder.(type) {
	case *v1alpha1.AgentSandbox:
		return c.JobRecipients(holder)
	case *v1alpha1.Revision:
		return slices.DeleteFunc(c.Delivery.Of(holder.Spec.SourceUID), func(s delivery.State) bool { return s.Bound != store.KeyOf(holder) })
	}
	return c.Delivery.Of(holder.GetUID())
}

// push persists a holder's grants, then starts an update for each sandbox that lacks them.
func (c *Controller) push(ctx context.Context, key store.Key) error {
	holder := c.Store.Get(key)
	if actor, ok := holder.(*v1alpha1.Actor); ok {
		return c.pushOwn(ctx, actor)
	} else if !IsHolder(c.Store, holder) {
		return nil
	}
	holder, err := store.Mutate(ctx, c.Store, holder, store.Hold)
	if err != nil {
		return err
	}
	if holder, err = c.persist(ctx, holder, c.inUse(holder)); err != nil {
		return err
	}
	var errs []error
	var delay time.Duration
	for _, recipient := range c.recipients(holder) {
		if recipient.Acknowledged < Of(holder).Version {
			errs = append(errs, c.send(recipient, store.Get[*v1alpha1.Actor](c.Store, recipient.Owner)))
			delay = reportDelay
		}
	}
	c.reports.AddAfter(key, delay)
	return errors.Join(errs...)
}

// inUse returns the highest version of a holder's grants that a sandbox is known to have. A new policy needs a higher one.
func (c *Controller) inUse(holder v1alpha1.Object) (version int64) {
	for _, recipient := range c.recipients(holder) {
		if actor := store.Get[*v1alpha1.Actor](c.Store, recipient.Owner); actor != nil {
			recipient.Foreign -= actor.Status.Grants.Version
		}
		version = max(version, recipient.Acknowledged, recipient.Foreign)
	}
	return version
}

// send starts an update to a recipient, once the shared grants are current. actor is nil unless an actor owns it.
func (c *Controller) send(recipient delivery.State, actor *v1alpha1.Actor) error {
	bound := c.Store.Get(recipient.Bound)
	if bound == nil {
		return store.NotFound(recipient.Bound)
	}
	if recipient.Version() == 0 && actor != nil && actor.HoldsGrants() && !Current(c.Store, actor) {
		// An adopted sandbox has no egress, and must not get back what was revoked while nobody looked.
		c.pushes.Add(recipient.Owner)
		return nil
	}
	var policy delivery.Policy
	var err error
	owner := c.Store.Get(recipient.Owner)
	if revision, ok := bound.(*v1alpha1.Revision); ok && actor == nil && recipient.Own > 0 {
		// An actor's finalizer outlasts its sandbox. If someone took it off, the sandbox is still owed its revocations.
		// Its restrictions have gone with the actor, so it gets no pinned access either.
		parts := PartsOf(c.Store, revision, nil)
		parts.Own = v1alpha1.Grants{Version: recipient.Own, OnlyOwn: true, Withheld: &v1alpha1.Withheld{}}
		policy, err = c.issue(bound, parts)
	} else {
		policy, err = c.Policy(bound, cmp.Or(owner, bound))
	}
	if owner == nil && err == nil {
		removeTokens(policy.Policy)
	}
	c.Delivery.Push(recipient, policy)
	return err
}

// persist stores the grants that a holder should have, with a version that is no lower than inUse.
func (c *Controller) persist(ctx context.Context, holder v1alpha1.Object, inUse int64) (v1alpha1.Object, error) {
	crash.At(crash.PolicyStored)
	key, before := store.KeyOf(holder), Of(holder)
	holder, err := store.MutateStatus(ctx, c.Store, holder, func(holder v1alpha1.Object) {
		if actor, ok := holder.(*v1alpha1.Actor); ok && !actor.Spec.NoGrants() {
			actor.Status.InheritedGrants = nil
		}
		resolved := resolve(c.Store, holder)
		// Policies are read one by one. A fault may be half of one apply, and revoking for it would close connections.
		if resolved.Withheld != nil {
			resolved = resolve(c.Store, holder)
		}
		next := advance(*Of(holder), resolved, inUse)
		if equality.Semantic.DeepEqual(next, *Of(holder)) {
			return
		}
		*Of(holder) = *next.DeepCopy()
		describe(c.Store, holder, "")
	})
	if err != nil {
		return nil, err
	}
	crash.At(crash.GrantsStored)
	grants := Of(holder)
	if w := grants.Withheld; w != nil && (before.Withheld == nil || *before.Withheld != *w) {
		c.Store.Record(holder, corev1.EventTypeWarning, w.Reason, w.Message)
		c.Log.Warn("grants withheld", "namespace", key.Namespace, "object", key.String(), "reason", w.Reason, "message", w.Message)
	}
	if !slices.Equal(before.Secrets, grants.Secrets) {
		// A Secret that changed before the write was not yet indexed as one of this holder's.
		c.pushes.Add(key)
	}
	return holder, nil
}

// describe makes a grantee's GrantsApplied condition agree with its grants. lag says who has not acknowledged them.
func describe(r store.Reader, holder v1alpha1.Object, lag string) {
	var conditions *[]metav1.Condition
	grants, why := Of(holder), Of(holder).Withheld
	reason, message, waiting := v1alpha1.ReasonApplied, "every actor has the current grants", "the actors"
	switch holder := holder.(type) {
	case v1alpha1.Source:
		conditions = &holder.SourceStatus().Conditions
	case *v1alpha1.AgentSandbox:
		conditions, message, waiting = &holder.Status.Conditions, "the job has the current grants, and none once it has ended", "the job"
	case *v1alpha1.Actor:
		conditions, message, waiting = &holder.Status.Conditions, "the actor has its own current grants", "the actor"
		why = WithheldFromActor(r, holder, grants)
	default:
		return
	}
	switch {
	case grants.AppliedVersion < grants.Version:
		reason, message = v1alpha1.ReasonApplying, "waiting for "+waiting+" to acknowledge the grants"
		if lag != "" {
			message += ": " + lag
		}
		if why != nil {
			message += "\n" + why.Message
		}
	case why != nil:
		reason, message = why.Reason, why.Message
	}
	condition.Set(conditions, grants.ObservedGeneration, v1alpha1.ConditionGrantsApplied,
		reason == v1alpha1.ReasonApplied, reason, message)
}
