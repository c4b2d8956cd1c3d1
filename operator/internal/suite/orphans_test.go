package suite

import (
	"testing"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAnActorThatLeavesTheStoreRunsOnWithoutEgressUntilItIsRecovered(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remember("a", 7)
	c.apply(egress("p", "new.test"))
	c.depose()
	c.forget("actor/a")
	c.elect()
	c.eventually("the orphan has no egress", func() bool { return !first.Sandbox("a").Decide("https://new.test").Allowed })

	c.Equal([]string{"a"}, c.recoverAll())
	sandbox := c.runsOn("a", "first")
	c.Equal(7, sandbox.Memory)
	c.True(sandbox.Decide("https://new.test").Allowed)
	c.Equal(1, first.Calls(standin.Restore))
}

func TestADrainTurnsAnOrphanIntoASnapshot(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remember("a", 7)
	c.depose()
	c.forget("actor/a")
	c.elect()
	first.Announce(&workerv1.WorkerInfo{Draining: true})
	c.eventually("the worker is empty", func() bool { return first.Sandbox("a") == nil })
	c.removeWorker("first")
	c.eventually("the other worker is reached", func() bool { return len(c.orphans()) == 1 })
	c.Equal([]string{"a"}, c.recoverAll())
	c.resume("a")
	c.Equal(7, c.runsOn("a", "second").Memory)
}

func TestACopyWithALaterEpochThanTheStoredOneIsTheActor(t *testing.T) {
	c := newCluster(t)
	first, second := c.pair()
	earlier := c.actor("a")
	first.Announce(&workerv1.WorkerInfo{Draining: true})
	c.runsOn("a", "second")
	second.Change("a", func(s *standin.Sandbox) { s.Memory = 7 })
	c.depose()
	c.rewind(earlier)
	c.elect()
	c.Equal(7, c.runsOn("a", "second").Memory)
	c.Equal(v1alpha1.ActorRunning, c.actor("a").Status.Phase)
	c.apply(egress("p", "new.test"))
	c.True(c.runsOn("a", "second").Decide("https://new.test").Allowed)
}

func TestAWorkerThatMissedADeletionFinishesItWhenItReturns(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.suspend("a")
	first.Cut(true)
	c.eventually("the worker is out of reach", func() bool { return len(c.set.Clients()) == 1 })
	c.remove("actor/a")
	c.depose()
	first.Cut(false)
	c.elect()
	c.eventually("only the build has logs", func() bool { return len(first.Records()) == 1 })
}

func TestACopyWhoseEpochWasGivenOutAgainIsKeptAsASnapshot(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.suspend("a")
	earlier := c.actor("a")
	c.resume("a")
	c.runsOn("a", "first")
	c.remember("a", 7)
	c.depose()
	c.rewind(earlier)
	first.Cut(true)
	c.elect()
	c.resume("a")
	c.Equal("second", c.actor("a").Status.Worker)

	first.Cut(false)
	c.eventually("only one copy runs", func() bool { return first.Sandbox("a") == nil })
	c.Equal([]string{"a-recovered"}, c.recoverAll())
	c.resume("a-recovered")
	c.Equal(7, c.workers[c.actor("a-recovered").Status.Worker].Sandbox("a-recovered").Memory)
	c.runsOn("a", "second")
}

func TestANewLeaderKeepsTheSandboxOfAnActorThatIsStoredAsStarting(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remember("a", 7)
	for range 10 {
		c.depose()
		earlier := c.actor("a").DeepCopy()
		earlier.Status.Phase = v1alpha1.ActorStarting
		c.rewind(earlier)
		c.elect()
		c.Equal(7, c.runsOn("a", "first").Memory)
	}
	c.Equal(1, first.Calls(standin.Restore))
}

func TestASandboxHasNoEgressWhileItsActorIsStoredAsPending(t *testing.T) {
	c := newCluster(t)
	first, _ := c.pair()
	c.remove(app)
	c.depose()
	_, err := first.Client.ApplyPolicy(c.ctx, &workerv1.ApplyPolicyRequest{Id: first.Sandbox("a").Activation.GetId(), Policy: &workerv1.Policy{
		Version: 99, Rules: []*workerv1.Rule{{Origin: "https://old.test"}},
	}})
	c.NoError(err)
	earlier := c.actor("a").DeepCopy()
	earlier.Status = v1alpha1.ActorStatus{Phase: v1alpha1.ActorPending}
	c.rewind(earlier)
	c.elect()
	c.eventually("it has no egress", func() bool { return !first.Sandbox("a").Decide("https://old.test").Allowed })
}
