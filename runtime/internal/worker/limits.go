package worker

import (
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// limitsTurns is how many groups the actors are checked in. Waking the process costs more than a check does, and checking all at
// one moment would hold up a start or a revocation.
const limitsTurns = 10

// newLimitsTurn returns what gives the time until an actor's next check.
func newLimitsTurn() (until func() time.Duration) {
	offset := actor.LimitsInterval / limitsTurns * rand.N[time.Duration](limitsTurns)
	return func() time.Duration {
		return time.Until(time.Now().Add(actor.LimitsInterval - offset).Truncate(actor.LimitsInterval).Add(offset))
	}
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
