package suite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const app = "sandboxtemplate/app"

// runsOn waits until an actor runs on a worker, and on no other that is still there.
func (c *cluster) runsOn(name, worker string) *standin.Sandbox {
	c.Helper()
	c.eventually(name+" runs on "+worker, func() bool {
		status := c.actor(name).Status
		return status.Phase == v1alpha1.ActorRunning && status.Worker == worker
	})
	for other := range c.members {
		c.Equal(other == worker, c.workers[other].Sandbox(name) != nil, "%s on %s", name, other)
	}
	return c.workers[worker].Sandbox(name)
}

func (c *cluster) remember(name string, memory int) {
	c.workers[c.actor(name).Status.Worker].Change(name, func(s *standin.Sandbox) { s.Memory = memory })
}

// pair returns a pool's two workers, with the actor "a" on the first. It may reach old.test.
func (c *cluster) pair() (first, second *standin.Worker) {
	pool := c.addPool(ns, "general")
	first = c.addWorker(pool, "first", 0)
	c.apply(egress("p", "old.test"), template("app", "", uses("p")))
	c.create(app, "a")
	return first, c.addWorker(pool, "second", 0)
}

func (c *cluster) cut(name string) {
	c.workers[name].Cut(true)
	c.logged(`whose actors stay where they are" worker=` + name + " ")
}

func TestActorsStayNearTheSnapshotUntilAnotherWorkerIsMuchEmptier(t *testing.T) {
	c := newCluster(t)
	c.pair()
	c.create(app, "b")
	c.runsOn("b", "first")
	perWorker := map[string]int{"first": 2}
	for _, name := range c.createMany(app, "many", 8, v1alpha1.StateRunning) {
		perWorker[c.actor(name).Status.Worker]++
	}
	for i := range 20 {
		c.create(app, fmt.Sprint("more", i))
		perWorker[c.actor(fmt.Sprint("more", i)).Status.Worker]++
	}
	c.Equal(map[string]int{"first": 15, "second": 15}, perWorker)
}

func TestAnOutdatedWorkerGetsOnlyWhatTheOthersHaveNoRoomFor(t *testing.T) {
	c := newCluster(t)
	pool := c.addPool(ns, "general")
	c.addWorker(pool, "old", 0)
	c.apply(template("app", ""))
	c.ready(app)
	old := c.members["old"]
	old.Outdated = true
	c.members["old"] = old
	c.addWorker(pool, "new", 1)
	c.create(app, "a", "b")
	c.runsOn("a", "new")
	c.runsOn("b", "old")
}

func TestAFullPoolGivesNoCapacityUntilThereIsRoom(t *testing.T) {
	c := newCluster(t)
	pool := c.addPool(ns, "general")
	c.addWorker(pool, "first", 2)
	c.apply(template("app", ""))
	c.create(app, "a", "b")
	for _, name := range []string{"c", "d"} {
		c.Contains(c.notReady(c.tryCreate(name, app, v1alpha1.StateRunning), v1alpha1.ReasonNoCapacity), "WorkerPool/general")
	}
	c.remove("actor/d")
	c.suspend("a")
	c.runsOn("c", "first")

	c.apply(template("other", ""))
	c.await("sandboxtemplate/other", v1alpha1.ConditionReady, v1alpha1.ReasonNoCapacity)
	c.notReady(c.tryCreate("e", "sandboxtemplate/other", v1alpha1.StateRunning), v1alpha1.ReasonNoCapacity)
	c.addWorker(pool, "second", 1)
	c.ready("sandboxtemplate/other")
	c.create("sandboxtemplate/other", "e")
	c.runsOn("e", "second")
}

func TestActorsStartedAtOnceNeverOverfillAWorker(t *testing.T) {
	c := newCluster(t)
	pool := c.addPool(ns, "general")
	c.addWorker(pool, "first", 10)
	c.addWorker(pool, "second", 20)
	c.apply(template("app", ""))
	perWorker := map[string]int{}
	for _, name := range c.createMany(app, "a", 30, v1alpha1.StateRunning) {
		perWorker[c.actor(name).Status.Worker]++
	}
	c.Equal(map[string]int{"first": 10, "second": 20}, perWorker)
}

func TestASourceUsesItsOwnPoolThenItsNamespacesThenASharedOne(t *testing.T) {
	c := newCluster(t)
	foreign := c.addWorker(c.addPool("elsewhere", "special"), "foreign", 0)
	c.apply(template("app", ""), template("picky", "", "workerPoolRef: {name: special}"))
	c.Contains(c.await(app, v1alpha1.ConditionReady, v1alpha1.ReasonNoCapacity).Message, "no WorkerPool")

	c.addWorker(c.addPool(sharedNamespace, "special"), "shared", 0)
	c.ready(app)
	c.create(app, "a")
	c.runsOn("a", "shared")
	c.await("sandboxtemplate/picky", v1alpha1.ConditionReady, v1alpha1.ReasonReferenceNotFound)

	c.addWorker(c.addPool(ns, "general"), "own", 0)
	c.create(app, "b")
	c.runsOn("b", "own")

	c.addWorker(c.addPool(ns, "special"), "special", 3)
	c.ready("sandboxtemplate/picky")
	c.create("sandboxtemplate/picky", "c")
	c.runsOn("c", "special")

	c.remove("sandboxtemplate/picky")
	c.suspend("c")
	c.resume("c")
	c.runsOn("c", "special")
	c.Zero(foreign.Calls(standin.ResolveImage))
}

func TestAClusterRefusesLocalImages(t *testing.T) {
	c := newCluster(t)
	worker := c.addWorker(c.addPool(ns, "general"), "first", 0)
	for _, image := range []string{"dir:/", "oci:/var/lib/sluice", "docker-archive:/etc/shadow"} {
		c.apply(strings.Replace(template("app", ""), "example.com/app", fmt.Sprintf("%q", image), 1))
		c.Contains(c.await(app, v1alpha1.ConditionReady, v1alpha1.ReasonImagePullFailed).Message, image)
	}
	c.Zero(worker.Calls(standin.ResolveImage))
}

func TestTheWorkerAndEpochAreStoredBeforeTheActivation(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.suspend("a")
	var seen atomic.Pointer[v1alpha1.Actor]
	first.Inject(standin.Restore, func(context.Context, string) error {
		seen.Store(c.actor("a"))
		return nil
	})
	c.resume("a")
	c.Equal("first", seen.Load().Status.Worker)
	c.EqualValues(2, seen.Load().Status.Epoch)
	c.EqualValues(2, c.runsOn("a", "first").Activation.GetEpoch())
}

func TestAnUnreachableWorkerKeepsItsActorsAndHoldsGrantsApplied(t *testing.T) {
	c := newCluster(t)
	first, second := c.pair()
	c.cut("first")
	c.create(app, "b")
	c.submit(egress("p", "new.test"))
	held := func() {
		c.eventually("the source names the worker", func() bool {
			return strings.Contains(c.condition(app, v1alpha1.ConditionGrantsApplied).Message, "worker first cannot be reached")
		})
		c.await(app, v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplying)
		c.await("egresspolicy/p", v1alpha1.ConditionEnforced, v1alpha1.ReasonApplying)
		c.True(c.runsOn("a", "first").Decide("https://old.test").Allowed)
	}
	held()

	// A new leader has never heard from the worker, and knows of the actor from the store alone.
	c.depose()
	c.elect()
	c.submit(egress("p", "newer.test"))
	c.eventually("the other worker has the change", func() bool { return second.Sandbox("b").Decide("https://newer.test").Allowed })
	held()

	first.Cut(false)
	c.await(app, v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplied)
	c.True(c.runsOn("a", "first").Decide("https://newer.test").Allowed)
	c.EqualValues(1, c.actor("a").Status.Activations)
}

func TestAWorkerThatHangsDelaysNoOtherWorkersPush(t *testing.T) {
	c := newCluster(t)
	pool := c.addPool(ns, "general")
	first := c.addWorker(pool, "first", 2*delivery.MaxInFlight)
	c.apply(egress("p", "old.test"), template("app", "", uses("p")))
	c.createMany(app, "stuck", 2*delivery.MaxInFlight, v1alpha1.StateRunning)
	second := c.addWorker(pool, "second", 0)
	c.create(app, "free")
	first.Inject(standin.ApplyPolicy, func(ctx context.Context, _ string) error { return standin.Until(ctx, nil) })
	before := first.Calls(standin.ApplyPolicy)
	for _, host := range []string{"new.test", "newer.test"} {
		c.submit(egress("p", host))
		c.eventually("the other worker has "+host, func() bool { return second.Sandbox("free").Decide("https://" + host).Allowed })
		c.eventually("the hung worker has its share", func() bool { return first.Calls(standin.ApplyPolicy)-before == delivery.MaxInFlight })
	}
}

func TestALostWorkersActorResumesFromItsLastSnapshotOnceThePodIsGone(t *testing.T) {
	for name, lose := range map[string]func(*cluster) (next string){
		"removed": func(c *cluster) string {
			c.cut("first")
			c.removeWorker("first")
			return "second"
		},
		"removed while there is no leader": func(c *cluster) string {
			c.depose()
			delete(c.members, "first")
			c.elect()
			return "second"
		},
		"restarted": func(c *cluster) string {
			c.workers["first"].Reboot()
			return "first"
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.pair()
			c.remember("a", 7)
			c.suspend("a")
			c.resume("a")
			c.remember("a", 8)
			next := lose(c)
			c.eventually("it has started again", func() bool { return c.actor("a").Status.Activations == 3 })
			c.Equal(7, c.runsOn("a", next).Memory)
			c.Contains(c.await("actor/a", v1alpha1.ConditionWorkerLost, v1alpha1.ReasonRolledBack).Message, "worker first")
			events, err := c.store.Events(c.ctx, c.actor("a"))
			c.NoError(err)
			c.True(slices.ContainsFunc(events, func(e store.Event) bool { return e.Reason == v1alpha1.ConditionWorkerLost }))
		})
	}
}

func TestAStartWhoseAnswerWasLostGoesNowhereElse(t *testing.T) {
	c := newCluster(t)
	first, second := c.pair()
	c.suspend("a")
	first.Inject(standin.Boot, func(context.Context, string) error {
		first.Cut(true)
		return nil
	})
	c.notReady(c.tryResume("a"), v1alpha1.ReasonWorkerUnavailable)
	c.depose()
	c.elect()
	c.eventually("the actor says what it waits for", func() bool {
		return strings.Contains(c.condition("actor/a", v1alpha1.ConditionReady).Message, "worker first may have started")
	})
	c.Zero(second.Calls(standin.Restore))
	c.removeWorker("first")
	c.runsOn("a", "second")
}

func TestAWorkerThatReturnsWithAStaleEpochEndsItsCopy(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	returning := c.members["first"]
	c.removeWorker("first")
	c.runsOn("a", "second")
	c.NotNil(first.Sandbox("a"))

	c.members["first"] = returning
	c.announce()
	c.eventually("the stale copy is ended", func() bool { return first.Sandbox("a") == nil })
	c.apply(egress("p", "new.test"))
	c.True(c.runsOn("a", "second").Decide("https://new.test").Allowed)

	// A deposed leader's call may arrive at any time.
	revision := store.Get[*v1alpha1.Revision](c.store, c.key("revision/"+c.actor("a").Status.Revision))
	_, _ = first.Client.Restore(c.ctx, &workerv1.RestoreRequest{
		Activation: &workerv1.Activation{Id: workerid.Actor(c.actor("a")), Name: "a", Epoch: 1}, Snapshot: revision.Status.Snapshot,
	})
	c.eventually("the late copy is ended", func() bool { return first.Sandbox("a") == nil })
	c.Equal(2, first.Calls(standin.Restore))
	c.EqualValues(2, c.runsOn("a", "second").Activation.GetEpoch())
	c.EqualValues(2, c.actor("a").Status.Activations)
}

func TestADrainingWorkersActorsMoveWithTheirMemory(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remember("a", 7)
	first.Inject(standin.Checkpoint, func(context.Context, string) error {
		first.Inject(standin.Checkpoint, nil)
		return status.Error(codes.Internal, "the store is down")
	})
	first.Announce(&workerv1.WorkerInfo{Draining: true})
	c.Equal(7, c.runsOn("a", "second").Memory)
	c.Equal(3, first.Calls(standin.Checkpoint), "the golden snapshot, the failure and the move")
	c.Empty(c.condition("actor/a", v1alpha1.ConditionWorkerLost))
	c.create(app, "b")
	c.runsOn("b", "second")
}

func TestASnapshotWhoseAnswerWasLostIsNeverCollected(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remember("a", 7)
	first.Inject(standin.Checkpoint, func(context.Context, string) error {
		first.Cut(true)
		return nil
	})
	first.Announce(&workerv1.WorkerInfo{Draining: true})
	c.eventually("the snapshot is published", func() bool { return first.Sandbox("a") == nil })

	c.depose()
	c.elect()
	c.logged(`msg="reached a worker" worker=second `)
	c.Empty(c.orphans())

	c.removeWorker("first")
	c.Equal(7, c.runsOn("a", "second").Memory)
	c.Empty(c.condition("actor/a", v1alpha1.ConditionWorkerLost))
}

func TestAWorkerGetsOnlyItsOwnActorsSecrets(t *testing.T) {
	c := newCluster(t)
	first, second := c.pair()
	c.apply(secret("token", "one"), egress("p", authenticated("api.test", "token")))
	c.apply(secret("token", "two"))
	c.Equal("two", first.Sandbox("a").Secret("token"))
	c.Zero(second.Calls(standin.ApplyPolicy))
}

func TestObjectsCanBeDeletedAfterTheLastWorker(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.suspend("a")
	c.removeWorker("first")
	c.removeWorker("second")
	c.remove("actor/a")
	c.remove(app)
	c.eventually("the revision is gone", func() bool { return len(c.store.List(v1alpha1.KindRevision, "")) == 0 })
	c.addWorker(c.key("workerpool/general"), "third", 0)
	c.eventually("the next worker collects the snapshots", func() bool { return len(first.Snapshots()) == 0 })
}

// On a pool, an actor's status gets the version only a moment after the apply.
func TestASuspendRightAfterAnApplyRecordsItsPolicyVersion(t *testing.T) {
	c := newCluster(t)
	c.pair()
	c.apply(egress("p", "new.test"))
	c.suspend("a")
	c.Equal(c.source(app).Grants.Version, c.actor("a").Status.PolicyVersion)
}
