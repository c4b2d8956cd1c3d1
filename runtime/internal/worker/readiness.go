package worker

import (
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// readinessChecks paces the checks of why an actor is not ready, which bounds the status updates that a workload can cause.
var readinessChecks = backoff.Policy{First: 250 * time.Millisecond, Max: 5 * time.Second}

// withReadiness makes a running actor's status say whether it is ready. why is from Actor.Unready, which must not be
// called under the worker's lock: the actor takes that lock to report a fetch.
func withReadiness(s *workerv1.ActorStatus, why *actor.Failure) *workerv1.ActorStatus {
	s.Unready, s.Reason, s.Message, s.FetchFailure = false, "", "", nil
	if why != nil {
		s.Unready, s.Reason, s.Message, s.FetchFailure = true, string(why.Reason), why.Message, fetchFailureOf(why.Fetch)
	}
	return s
}

// followReadiness keeps the status of an actor that is not ready current, until it is ready or done.
func (w *Worker) followReadiness(e *entry) {
	for pauses, unready := readinessChecks.Start(), true; unready; {
		select {
		case <-e.actor.Done():
			return
		case <-e.actor.Ready():
		case <-time.After(pauses.NextBackOff()):
		}
		why := e.actor.Unready()
		unready = w.update(e, func(s *workerv1.ActorStatus) {
			if s.GetUnready() {
				withReadiness(s, why)
			}
		}).GetUnready()
	}
}
