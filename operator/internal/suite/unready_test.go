package suite

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAnActorThatIsNotReadyOnAPoolCanBeReachedForkedAndDrained(t *testing.T) {
	c := newCluster(t)
	first, second := c.pair()
	first.Change("a", func(s *standin.Sandbox) { s.Memory, s.Busy = 7, true })
	unready := func(name string) {
		c.Helper()
		c.Equal(v1alpha1.ActorRunning, c.actor(name).Status.Phase)
		ready := c.condition("actor/"+name, v1alpha1.ConditionReady)
		c.Equal([]string{"False", v1alpha1.ReasonReadyzTimeout, "the workload is busy"}, []string{string(ready.Status), ready.Reason, ready.Message})
	}
	c.suspend("a")
	c.wakeByExec("a")
	unready("a")
	c.NoError(c.tryFork("a", "child", nil))
	unready("child")
	c.remove("actor/child")

	first.Inject(standin.Checkpoint, func(context.Context, string) error { return status.Error(codes.Internal, "the disk is full") })
	_, _, err := c.client.Suspend(c.ctx, ns, "a")
	c.ErrorContains(err, "the disk is full")
	unready("a")
	first.Inject(standin.Checkpoint, nil)

	first.Announce(&workerv1.WorkerInfo{Draining: true})
	c.Equal(7, c.runsOn("a", "second").Memory)
	unready("a")

	// The next leader learns of what happened while there was none.
	c.depose()
	second.Finish("a")
	c.elect()
	c.ready("actor/a")
}
