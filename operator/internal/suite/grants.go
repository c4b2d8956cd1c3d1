package suite

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/fleet"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/store"
)

const (
	coder   = "sandboxtemplate/coder"
	helper  = "agent/helper"
	applied = v1alpha1.ConditionGrantsApplied
)

var grantTests = []func(*world){
	activationsUsePersistedGrantsAlone,
	policiesResolveInTheSourcesNamespace,
	pushReachesEveryActorOnEveryRevision,
	atMostSixteenUpdatesAreInFlight,
	unchangedPolicyCausesNoWrite,
	failedPushesAreRetried,
	hungPushMeetsItsDeadline,
	startReplaysEverySource,
	deadActorDelaysNoOtherSourceOrBuild,
	slowBuildDelaysNoGrant,
	activationsRacingPolicyChangesEndOnTheNewest,
	notFoundDuringAStartIsNoAcknowledgement,
	creationChecksThePolicyAgain,
	grantsUpdateWhileReferencesAreUnresolved,
	missingOrInvalidPolicyRevokesExplicitGrants,
	conflictsWithholdExplicitGrants,
	conflictsAreJudgedForEachRevision,
	explicitRuleNeverNarrowsPinnedAccess,
	finalizerHoldsADeletedSourceThroughDowntime,
	conditionsTurnTrueOnlyOnAcknowledgement,
	secretChangesArePushedInOrder,
}

// withHelper starts the actor a1 of an agent that has a pinned model and the policy p, which allows a.test.
func (w *world) withHelper() {
	w.apply(secret("llm", "model-key"), egress("p", "a.test"), template("base", ""), agent("helper", pinnedModel, uses("p")))
	w.create(helper, "a1")
}

// withCoder starts actors of a template that has the policy p, which allows a.test.
func (w *world) withCoder(actors ...string) {
	w.apply(egress("p", "a.test"), template("coder", "", uses("p")))
	w.ready(coder)
	w.create(coder, actors...)
}

func (w *world) hasPinnedAccessOnly(name string) {
	w.Helper()
	w.False(w.reaches(name, "a.test"))
	w.Equal([]string{"Authorization"}, w.sandbox(name).Decide("https://llm.test/v1/chat").Headers)
	w.Len(w.sandbox(name).Policy.GetSecrets(), 1)
}

// frozenGrants is a store in which no source's grants can change.
type frozenGrants struct{ store.Store }

func (s frozenGrants) UpdateStatus(ctx context.Context, obj v1alpha1.Object) (v1alpha1.Object, error) {
	if v1alpha1.KindOf(obj).IsSource() {
		return nil, status.Error(codes.Unavailable, "frozen")
	}
	return s.Store.UpdateStatus(ctx, obj)
}

func activationsUsePersistedGrantsAlone(w *world) {
	w.withCoder("resumed", "parent")
	w.suspend("resumed")
	grants := w.source(coder).Grants
	w.Equal([]v1alpha1.Grant{{Policy: "p", Destination: v1alpha1.Destination{Origin: "https://a.test"}}}, grants.Rules)

	w.config.Store = frozenGrants{w.store}
	w.restart()
	_, err := store.Mutate(w.ctx, w.store, store.Get[*v1alpha1.EgressPolicy](w.store, w.key("egresspolicy/p")),
		func(p *v1alpha1.EgressPolicy) { p.Spec.Destinations[0].Origin = "https://b.test" })
	w.NoError(err)
	w.create(coder, "created")
	w.resume("resumed")
	w.NoError(w.client.Fork(w.ctx, ns, "parent", "forked", nil))
	for _, name := range []string{"created", "resumed", "forked"} {
		w.True(w.reaches(name, "a.test"), name)
		w.False(w.reaches(name, "b.test"), name)
		w.Equal(grants.Version, w.actor(name).Status.PolicyVersion)
	}
}

func policiesResolveInTheSourcesNamespace(w *world) {
	w.apply(strings.Replace(egress("p", "a.test"), "name: p", "name: p, namespace: other", 1), template("coder", "", uses("p")))
	w.create(coder, "a1")
	w.Equal(v1alpha1.ReasonPolicyNotFound, w.condition(coder, applied).Reason)
	w.False(w.reaches("a1", "a.test"))
}

func pushReachesEveryActorOnEveryRevision(w *world) {
	w.withCoder("old", "asleep")
	w.suspend("asleep")
	w.apply(template("coder", "EDIT=1", uses("p")))
	w.ready(coder)
	w.create(coder, "new")
	w.NotEqual(w.actor("old").Status.Revision, w.actor("new").Status.Revision)

	asleep, pushes := w.actor("asleep").ResourceVersion, w.worker.Calls(standin.ApplyPolicy)
	w.apply(egress("p", "b.test"))
	for _, name := range []string{"old", "new"} {
		w.True(w.reaches(name, "b.test"), name)
		w.False(w.reaches(name, "a.test"), name)
		w.Equal(w.source(coder).Grants.Version, w.actor(name).Status.PolicyVersion)
	}
	w.Equal(asleep, w.actor("asleep").ResourceVersion, "a suspended actor costs no write")
	w.Equal(pushes+2, w.worker.Calls(standin.ApplyPolicy), "a suspended actor costs no call")

	w.resume("asleep")
	w.EqualValues(w.source(coder).Grants.Version, w.sandbox("asleep").Activation.GetPolicy().GetVersion(), "it wakes under the new policy")
	w.False(w.reaches("asleep", "a.test"))
}

func atMostSixteenUpdatesAreInFlight(w *world) {
	w.withCoder()
	names := w.createMany(coder, "a", 3*fleet.MaxInFlight, v1alpha1.StateRunning)
	before, gate := w.worker.Calls(standin.ApplyPolicy), w.block(standin.ApplyPolicy, "")
	w.submit(egress("p", "b.test"))
	w.eventually("the source reports on its actors", func() bool { return strings.Contains(w.condition(coder, applied).Message, "48 of 48") })
	w.eventually("every slot is in use", func() bool { return gate.waiting.Load() >= 16 })
	w.Equal(before+16, w.worker.Calls(standin.ApplyPolicy))
	gate.open()
	w.await(coder, applied, v1alpha1.ReasonApplied)
	for _, name := range names {
		w.True(w.reaches(name, "b.test"), name)
	}
}

func unchangedPolicyCausesNoWrite(w *world) {
	w.withCoder("a1")
	version, pushes, writes := w.source(coder).Grants.Version, w.worker.Calls(standin.ApplyPolicy), w.writes("")
	for _, result := range w.apply(egress("p", "a.test"), template("coder", "", uses("p"))) {
		w.Equal(control.Unchanged, result.Result)
	}
	w.Equal(pushes, w.worker.Calls(standin.ApplyPolicy))

	w.restart()
	w.eventually("the replay renews the policy", func() bool { return w.worker.Calls(standin.ApplyPolicy) > pushes })
	w.stop()
	w.Zero(writes.Load())
	w.Equal(version, w.source(coder).Grants.Version)
}

func failedPushesAreRetried(w *world) {
	w.withCoder("a1")
	w.refuse(standin.ApplyPolicy, status.Error(codes.Internal, "gateway trouble"))
	w.submit(egress("p", "b.test"))
	w.eventually("the push is retried, and the source says why", func() bool {
		return w.worker.Calls(standin.ApplyPolicy) >= 3 && strings.Contains(w.condition(coder, applied).Message, "gateway trouble")
	})
	w.Contains(w.condition(coder, applied).Message, "actor/a1")
	w.worker.Inject(standin.ApplyPolicy, nil)
	w.await(coder, applied, v1alpha1.ReasonApplied)
	w.True(w.reaches("a1", "b.test"))
}

func hungPushMeetsItsDeadline(w *world) {
	w.config.PolicyTimeout = 50 * time.Millisecond
	w.restart()
	w.withCoder("a1")
	var hung atomic.Bool
	w.worker.Inject(standin.ApplyPolicy, func(ctx context.Context, _ string) error {
		if hung.Swap(true) {
			return nil
		}
		return standin.Until(ctx, nil)
	})
	w.apply(egress("p", "b.test"))
	w.True(w.reaches("a1", "b.test"))
}

func startReplaysEverySource(w *world) {
	w.withHelper()
	w.apply(template("coder", "", uses("p")))
	w.create(coder, "a2")
	w.stop()
	key := w.key("egresspolicy/p")
	w.NoError(w.store.Delete(w.ctx, key, w.store.Get(key).GetUID()))
	w.start()
	w.await(helper, applied, v1alpha1.ReasonPolicyNotFound)
	w.await(coder, applied, v1alpha1.ReasonPolicyNotFound)
	w.False(w.reaches("a1", "a.test"))
	w.False(w.reaches("a2", "a.test"))
}

func deadActorDelaysNoOtherSourceOrBuild(w *world) {
	w.withCoder()
	w.createMany(coder, "dead", 2*fleet.MaxInFlight, v1alpha1.StateRunning)
	w.apply(template("other", "", uses("p")))
	w.create("sandboxtemplate/other", "alive")
	w.block(standin.ApplyPolicy, "dead")

	w.submit(egress("p", "b.test"))
	w.await("sandboxtemplate/other", applied, v1alpha1.ReasonApplied)
	w.True(w.reaches("alive", "b.test"))
	w.submit(template("coder", "FETCH=https://b.test", uses("p")))
	w.ready(coder)
	w.Equal(v1alpha1.ReasonApplying, w.condition(coder, applied).Reason)
}

func slowBuildDelaysNoGrant(w *world) {
	w.withCoder("a1")
	boot := w.block(standin.Boot, "")
	w.apply(template("coder", "EDIT=1", uses("p")))
	w.reached(boot)
	w.apply(egress("p", "b.test"))
	w.True(w.reaches("a1", "b.test"))
	w.True(w.reaches(w.source(coder).LatestRevision, "b.test"), "the build is pushed to like any actor")
	w.Equal(v1alpha1.ReasonPreparing, w.condition(coder, v1alpha1.ConditionReady).Reason)
}

// The seed fixes each goroutine's choices and delays. Whatever the interleaving, no sandbox may have a policy older
// than the last one that was acknowledged before it was looked at.
func activationsRacingPolicyChangesEndOnTheNewest(w *world) {
	const seed, rounds, racers = 9, 25, 4
	var mu sync.Mutex
	delays := rand.New(rand.NewPCG(seed, 0))
	jitter := func(ctx context.Context, _ string) error {
		mu.Lock()
		delay := time.Duration(delays.IntN(4000)) * time.Microsecond
		mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, delay)
		defer cancel()
		<-ctx.Done()
		return nil
	}
	w.withCoder("parent")
	for _, point := range []string{standin.Restore, standin.Boot, standin.ApplyPolicy} {
		w.worker.Inject(point, jitter)
	}
	names, choices := []string{"parent"}, rand.New(rand.NewPCG(seed, 1))
	for round := range rounds {
		var waits []func()
		for racer := range racers {
			name := fmt.Sprintf("r%d-%d", round, racer)
			start := func() error { return w.tryCreate(name, coder, v1alpha1.StateRunning) }
			switch choices.IntN(3) {
			case 0:
				start = func() error { return w.client.Fork(w.ctx, ns, "parent", name, nil) }
			case 1:
				w.NoError(w.tryCreate(name, coder, v1alpha1.StateSuspended))
				start = func() error { return w.client.Resume(w.ctx, ns, name) }
			}
			names, waits = append(names, name), append(waits, w.background(start))
		}
		host := fmt.Sprintf("round%d.test", round)
		w.NoError(jitter(w.ctx, ""))
		w.submit(egress("p", "superseded.test"))
		w.apply(egress("p", host))
		check := func() {
			for _, name := range names {
				if sandbox := w.worker.Sandbox(name); sandbox != nil {
					w.True(sandbox.Decide("https://"+host).Allowed, "%s in round %d has version %d", name, round, sandbox.Policy.GetVersion())
				}
			}
		}
		check()
		for _, wait := range waits {
			wait()
		}
		check()
	}
}

func notFoundDuringAStartIsNoAcknowledgement(w *world) {
	w.withCoder()
	restore := w.block(standin.Restore, "")
	created := w.background(func() error { return w.tryCreate("a1", coder, v1alpha1.StateRunning) })
	w.reached(restore)
	w.submit(egress("p", "b.test"))
	w.eventually("the source names the actor", func() bool { return strings.Contains(w.condition(coder, applied).Message, "still being prepared") })
	w.Equal(v1alpha1.ReasonApplying, w.condition(coder, applied).Reason)
	restore.open()
	created()
	w.False(w.reaches("a1", "a.test"))
	w.await(coder, applied, v1alpha1.ReasonApplied)
}

func creationChecksThePolicyAgain(w *world) {
	w.withCoder()
	boot := w.block(standin.Boot, "")
	created := w.background(func() error { return w.tryCreate("a1", coder, v1alpha1.StateRunning) })
	w.reached(boot)
	// The push hangs for good, so only the creation's own check can deliver the change.
	push := w.block(standin.ApplyPolicy, "")
	w.submit(egress("p", "b.test"))
	w.reached(push)
	w.worker.Inject(standin.ApplyPolicy, nil)
	boot.open()
	created()
	w.True(w.reaches("a1", "b.test"))
}

func grantsUpdateWhileReferencesAreUnresolved(w *world) {
	w.withHelper()
	for i, broken := range []struct {
		cause           func()
		reason, message string
	}{
		{func() { w.apply(template("base", "", "workerPoolRef: {name: general}")) }, v1alpha1.ReasonReferenceNotFound, "WorkerPool/general"},
		{func() { w.remove("sandboxtemplate/base") }, v1alpha1.ReasonReferenceNotFound, "SandboxTemplate/base"},
		{func() {
			w.refuse(standin.ResolveImage, status.Error(codes.Unknown, "no such image"))
			w.apply(template("base", "EDIT=1"))
		}, v1alpha1.ReasonImagePullFailed, "no such image"},
		{func() { w.apply(agent("helper", "model: {gatewayRef: {name: models}}", uses("p"))) }, v1alpha1.ReasonReferenceNotFound, "ModelGateway/models"},
	} {
		broken.cause()
		w.Contains(w.await(helper, v1alpha1.ConditionReady, broken.reason).Message, broken.message)
		host := fmt.Sprintf("host%d.test", i)
		w.apply(egress("p", host))
		w.True(w.reaches("a1", host), broken.message)
		w.Equal(metav1.ConditionTrue, w.condition(helper, applied).Status)
	}
}

func missingOrInvalidPolicyRevokesExplicitGrants(w *world) {
	w.withHelper()
	results := w.apply(agent("helper", pinnedModel, uses("p", "q")))
	w.Contains(strings.Join(results[0].Warnings, ""), "EgressPolicy/q does not exist")
	w.Equal(v1alpha1.ReasonPolicyNotFound, w.condition(helper, applied).Reason)
	w.hasPinnedAccessOnly("a1")

	w.apply(egress("q", "b.test"))
	w.True(w.reaches("a1", "a.test"))
	// The CRD's rules cannot see this fault, so a cluster stores it too.
	_, err := store.Mutate(w.ctx, w.store, store.Get[*v1alpha1.EgressPolicy](w.store, w.key("egresspolicy/q")),
		func(p *v1alpha1.EgressPolicy) { p.Spec.Destinations[0].Paths = []string{"/%252e%252e"} })
	w.NoError(err)
	w.Contains(w.await(helper, applied, v1alpha1.ReasonPolicyInvalid).Message, "EgressPolicy/q")
	w.await("egresspolicy/q", v1alpha1.ConditionEnforced, v1alpha1.ReasonPolicyInvalid)
	w.hasPinnedAccessOnly("a1")

	w.apply(egress("q", "b.test"))
	w.True(w.reaches("a1", "a.test"))
	w.remove("egresspolicy/q")
	w.hasPinnedAccessOnly("a1")
}

func conflictsWithholdExplicitGrants(w *world) {
	const passthrough = `mcpServers: [{name: docs, url: "https://mcp.test/mcp", tokenPassthrough: true}]`
	w.apply(secret("llm", "model-key"), secret("x", "x"), secret("y", "y"), template("base", ""))
	many := func(name string) string {
		hosts := make([]string, v1alpha1.MaxDestinations)
		for i := range hosts {
			hosts[i] = fmt.Sprintf("%s%d.test", name, i)
		}
		return egress(name, hosts...)
	}
	w.apply(egress("p", "a.test"), agent("helper", pinnedModel, passthrough, uses("p")))
	w.create(helper, "a1")
	for _, c := range []struct {
		policies, refs []string
		reason         string
		sides          []string
	}{
		{[]string{egress("q", authenticated("llm.test", "x"))}, []string{"q"}, v1alpha1.ReasonConflict, []string{"EgressPolicy/q", "Agent/helper model"}},
		{[]string{egress("r", authenticated("mcp.test", "x"))}, []string{"r"}, v1alpha1.ReasonConflict, []string{"EgressPolicy/r", "MCP server docs"}},
		{
			[]string{egress("s", authenticated("c.test", "x")), egress("t", authenticated("c.test", "y"))}, []string{"s", "t"},
			v1alpha1.ReasonConflict, []string{"EgressPolicy/s", "EgressPolicy/t"},
		},
		{[]string{many("e"), many("f"), many("g"), many("h")}, []string{"e", "f", "g", "h"}, v1alpha1.ReasonRuleLimitExceeded, []string{"256"}},
	} {
		w.apply(c.policies...)
		results := w.apply(agent("helper", pinnedModel, passthrough, uses(append(c.refs, "p")...)))
		w.hasPinnedAccessOnly("a1")
		w.Empty(w.sandbox("a1").Decide("https://mcp.test/mcp").Headers)
		w.Equal(c.reason, w.condition(helper, applied).Reason)
		w.await("egresspolicy/p", v1alpha1.ConditionEnforced, c.reason)
		events, err := w.client.Events(w.ctx, v1alpha1.KindAgent, ns, "helper")
		w.NoError(err)
		warning := events[len(events)-1]
		w.Equal(corev1.EventTypeWarning, warning.Type)
		for _, side := range c.sides {
			w.Contains(warning.Message, side)
			w.Contains(strings.Join(results[0].Warnings, ""), side)
		}
		w.apply(agent("helper", pinnedModel, passthrough, uses("p")))
		w.True(w.reaches("a1", "a.test"))
	}
}

func conflictsAreJudgedForEachRevision(w *world) {
	w.withHelper()
	w.apply(agent("helper", uses("p")))
	w.ready(helper)
	w.create(helper, "a2")
	w.apply(secret("x", "x"), egress("p", "a.test", authenticated("llm.test", "x")))
	w.hasPinnedAccessOnly("a1")
	w.True(w.reaches("a2", "a.test"))
	w.Contains(w.condition(helper, applied).Message, w.actor("a1").Status.Revision)
	w.remove("actor/a1")
	w.await(helper, applied, v1alpha1.ReasonApplied)
}

func explicitRuleNeverNarrowsPinnedAccess(w *world) {
	w.withHelper()
	w.apply(egress("p", `{origin: "https://llm.test", methods: [DELETE], paths: [/files]}`))
	w.Equal(v1alpha1.ReasonApplied, w.condition(helper, applied).Reason)
	w.hasPinnedAccessOnly("a1")
}

func finalizerHoldsADeletedSourceThroughDowntime(w *world) {
	w.withHelper()
	w.create(helper, "asleep")
	w.suspend("asleep")
	w.stop()
	w.NoError(w.store.Delete(w.ctx, w.key(helper), w.store.Get(w.key(helper)).GetUID()))
	push := w.block(standin.ApplyPolicy, "")
	w.start()
	w.reached(push)
	w.eventually("the source waits for its actor", func() bool { return strings.Contains(w.condition(helper, applied).Message, "actor/a1") })
	w.True(w.reaches("a1", "a.test"))
	push.open()
	w.eventually("the source goes", func() bool { return !w.exists(helper) })
	w.hasPinnedAccessOnly("a1")

	w.apply(agent("helper", pinnedModel, uses("p")))
	w.create(helper, "a2")
	w.resume("asleep")
	w.NoError(w.client.Fork(w.ctx, ns, "a1", "forked", nil))
	w.apply(egress("p", "a.test", "b.test"))
	w.True(w.reaches("a2", "b.test"))
	for _, name := range []string{"a1", "asleep", "forked"} {
		w.hasPinnedAccessOnly(name)
	}
}

func conditionsTurnTrueOnlyOnAcknowledgement(w *world) {
	w.withCoder("quick", "slow")
	w.Equal(metav1.ConditionTrue, w.condition("egresspolicy/p", v1alpha1.ConditionEnforced).Status)
	push := w.block(standin.ApplyPolicy, "slow")
	var returned atomic.Bool
	objs := w.parse(egress("p", "b.test"))
	wait := w.background(func() error {
		defer returned.Store(true)
		_, err := w.client.Apply(w.ctx, objs, control.ApplyOptions{Wait: true})
		return err
	})
	w.reached(push)
	w.await("egresspolicy/p", v1alpha1.ConditionEnforced, v1alpha1.ReasonApplying)
	w.eventually("one actor has acknowledged", func() bool { return strings.Contains(w.condition(coder, applied).Message, "1 of 2") })
	w.Equal(metav1.ConditionFalse, w.condition(coder, applied).Status)
	w.False(returned.Load())
	push.open()
	wait()
	w.Equal(metav1.ConditionTrue, w.condition(coder, applied).Status)
	w.Equal(metav1.ConditionTrue, w.condition("egresspolicy/p", v1alpha1.ConditionEnforced).Status)
	w.True(w.reaches("slow", "b.test"))
}

func secretChangesArePushedInOrder(w *world) {
	w.withHelper()
	w.apply(secret("api", "value-1"), egress("p", authenticated("a.test", "api")))
	revision, version := w.source(helper).LatestRevision, uint64(0)
	has := func(name, value string) {
		w.Helper()
		sandbox := w.sandbox("a1")
		w.Equal(value, sandbox.Secret(name))
		w.Greater(sandbox.Policy.GetVersion(), version)
		version = sandbox.Policy.GetVersion()
	}
	has("api", "value-1")
	w.apply(secret("api", "value-2"))
	has("api", "value-2")
	w.remove("secret/api")
	has("api", "")
	w.apply(secret("llm", "value-3"))
	has("llm", "value-3")
	w.Equal(revision, w.source(helper).LatestRevision)

	w.remove(helper)
	has("llm", "value-3")
	w.apply(secret("llm", "value-4"))
	has("llm", "value-4")
	for _, kind := range v1alpha1.Kinds {
		objs, err := w.client.List(w.ctx, kind, "")
		w.NoError(err)
		shown, err := json.Marshal(objs)
		w.NoError(err)
		// The second is how JSON writes the bytes "value-".
		w.NotRegexp("value-|dmFsdWUt", string(shown)+w.log.String())
	}
	w.remove("secret/llm")
	has("llm", "")
}
