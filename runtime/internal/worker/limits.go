package worker

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// untilLimitsCheck has all actors checked at the same moment, since waking the process costs more than a check does.
func untilLimitsCheck() time.Duration {
	return time.Until(time.Now().Add(actor.LimitsInterval).Truncate(actor.LimitsInterval))
}

func (w *Worker) checkLimits(e *entry) {
	found, known := e.actor.Limits()
	reached := limitReachedOf(found)
	w.mu.Lock()
	changed := known && !proto.Equal(reached, e.status.GetLimitReached())
	w.mu.Unlock()
	if changed {
		w.update(e, func(s *workerv1.ActorStatus) { s.LimitReached = reached })
	}
}

func limitReachedOf(limit *actor.LimitReached) *workerv1.LimitReached {
	if limit == nil {
		return nil
	}
	return &workerv1.LimitReached{Reason: limit.Reason, Message: limit.Message}
}
