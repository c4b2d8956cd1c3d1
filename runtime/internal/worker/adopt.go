package worker

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/crash"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// adopt takes over the actors that the last worker on this state left running.
func (w *Worker) adopt() {
	releases := map[string]func(){}
	actors := w.host.Adopt(workerv1.UnknownOwnerPrefix, func(t actor.Tenancy) actor.Options {
		records, release := w.records.acquire(t.ID)
		releases[t.ID] = release
		return actor.Options{Audit: records.audit.Add, Output: records.addOutput}
	})
	crash.At(crash.Adopted)
	for _, a := range actors {
		t := a.Tenancy()
		e := &entry{id: t.ID, actor: a, idleTimeout: t.IdleTimeout, release: releases[t.ID], gone: make(chan struct{})}
		running := &workerv1.ActorStatus{Id: e.id, Phase: workerv1.ActorStatus_RUNNING, Epoch: t.Epoch}
		// The record of a sandbox that is kept may not say who the actor is.
		if !a.Kept() {
			w.records.ownAuditLog(a, "")
			withReadiness(running, a.Unready())
			running.Files = filesOf(a.Files())
			running.TrustedRoot = string(a.TrustedRoot())
		}
		w.mu.Lock()
		w.entries[e.id] = e
		w.publish(e, running)
		w.mu.Unlock()
		select {
		case <-a.Done():
			w.recordEnd(e)
		default:
			w.log.Info("adopted an actor", "actor", e.id)
			go w.tend(e)
		}
	}
}

// refuseKept returns the error for a call that would replace, end or use a sandbox that could not be adopted, and nil
// for any other entry.
func refuseKept(e *entry, code codes.Code) error {
	if e == nil || e.actor == nil || !e.actor.Kept() {
		return nil
	}
	return status.Error(code, e.actor.Outcome().Message)
}

// Detach is Close that leaves the running actors, with no egress, for the next worker on this state to adopt.
func (w *Worker) Detach() error {
	return w.shutDown((*actor.Actor).Detach, func() error { return nil })
}
