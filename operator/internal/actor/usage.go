package actor

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// WithUsage takes up a worker's report, which may be nil. Each report is a total since the actor was created, so one that is
// repeated or late changes nothing.
func WithUsage(stored v1alpha1.ActorUsage, report *workerv1.Usage) v1alpha1.ActorUsage {
	if running := report.GetRunning().AsDuration().Milliseconds(); running > stored.RunningMilliseconds {
		stored.RunningMilliseconds, stored.WorkspaceBytes = running, report.GetWorkspaceBytes()
	}
	stored.CPUMilliseconds = max(stored.CPUMilliseconds, report.GetCpu().AsDuration().Milliseconds())
	return stored
}

// usageOf is all that is known to have been used by an actor.
func (c *Controller) usageOf(actor *v1alpha1.Actor, stored v1alpha1.ActorUsage) v1alpha1.ActorUsage {
	return WithUsage(stored, c.Workers.Usage(workerid.Actor(actor)))
}

// usageSoFar is what a worker adds a new sandbox's to.
func (c *Controller) usageSoFar(actor *v1alpha1.Actor) *workerv1.Usage {
	used := c.usageOf(actor, actor.Status.Usage)
	return &workerv1.Usage{
		Cpu:     durationpb.New(time.Duration(used.CPUMilliseconds) * time.Millisecond),
		Running: durationpb.New(time.Duration(used.RunningMilliseconds) * time.Millisecond),
	}
}
