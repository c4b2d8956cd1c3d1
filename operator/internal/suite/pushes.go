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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// pushTests cover how a change of grants reaches the workers, and in what order.
var pushTests = []func(*world){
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
	conditionsTurnTrueOnlyOnAcknowledgement,
	secretChangesArePushedInOrder,
	versionsGrowPastOneThatTheStoreForgot,
	grantsAreNotAppliedWhileASandboxReportsALaterVersion,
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
		w.eventually("its status has the version", func() bool { return w.actor(name).Status.PolicyVersion == w.source(coder).Grants.Version })
	}
	w.Equal(asleep, w.actor("asleep").ResourceVersion, "a suspended actor costs no write")
	w.Equal(pushes+2, w.worker.Calls(standin.ApplyPolicy), "a suspended actor costs no call")

	w.resume("asleep")
	w.EqualValues(w.source(coder).Grants.Version, w.sandbox("asleep").Activation.GetPolicy().GetVersion(), "it wakes under the new policy")
	w.False(w.reaches("asleep", "a.test"))
}

func atMostSixteenUpdatesAreInFlight(w *world) {
	w.withCoder()
	names := w.createMany(coder, "a", 3*delivery.MaxInFlight, v1alpha1.StateRunning)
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
		w.Equal(servicev1.Applied_UNCHANGED, result.Result)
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
	w.createMany(coder, "dead", 2*delivery.MaxInFlight, v1alpha1.StateRunning)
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
				start = func() error { return w.tryFork("parent", name, nil) }
			case 1:
				w.NoError(w.tryCreate(name, coder, v1alpha1.StateSuspended))
				start = func() error { return w.tryResume(name) }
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

func versionsGrowPastOneThatTheStoreForgot(w *world) {
	w.withCoder("a1")
	w.stop()
	_, err := w.worker.Client.ApplyPolicy(w.ctx, &workerv1.ApplyPolicyRequest{
		Id: w.sandbox("a1").Activation.GetId(), Policy: &workerv1.Policy{Version: 99, Rules: []*workerv1.Rule{{Origin: "https://later.test"}}},
	})
	w.NoError(err)
	w.start()
	w.apply(egress("p", "b.test"))
	w.True(w.reaches("a1", "b.test") && !w.reaches("a1", "later.test"))
	w.Greater(w.source(coder).Grants.Version, int64(99))
}

func grantsAreNotAppliedWhileASandboxReportsALaterVersion(w *world) {
	w.withCoder("a1")
	w.stop()
	_, err := w.worker.Client.ApplyPolicy(w.ctx, &workerv1.ApplyPolicyRequest{
		Id: w.sandbox("a1").Activation.GetId(), Policy: &workerv1.Policy{Version: 99, Rules: []*workerv1.Rule{{Origin: "https://later.test"}}},
	})
	w.NoError(err)
	push := w.block(standin.ApplyPolicy, "")
	w.start()
	w.reached(push)
	grants := w.source(coder).Grants
	w.Less(grants.AppliedVersion, grants.Version, "the restored grants count as applied")
	push.open()
	w.await(coder, applied, v1alpha1.ReasonApplied)
	w.True(w.reaches("a1", "a.test") && !w.reaches("a1", "later.test"))
}
