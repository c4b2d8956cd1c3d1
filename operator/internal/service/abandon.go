package service

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// abandonTimeout bounds the kill of a process whose caller has gone.
const abandonTimeout = time.Minute

type processKey struct{ sandbox, process string }

func (c execCall) key() processKey { return processKey{c.id, c.started.GetStarted().GetProcessId()} }

// abandon kills the process. That fails where the actor has stopped running, and nobody is left to tell.
func (c execCall) abandon(requester string) {
	ctx, cancel := context.WithTimeout(context.Background(), abandonTimeout)
	defer cancel()
	_, _ = c.KillProcess(ctx, &workerv1.KillProcessRequest{
		Id: c.id, ProcessId: c.key().process, Signal: int32(syscall.SIGKILL), Abandon: true, Requester: requester,
	})
}

// absentOwners are the processes whose callers have gone and may yet return.
type absentOwners struct{ since sync.Map }

// await calls giveUp unless the owner has returned within the grace.
func (a *absentOwners) await(key processKey, grace time.Duration, giveUp func()) {
	absence := new(time.Now())
	a.since.Store(key, absence)
	time.AfterFunc(grace, func() {
		if a.since.CompareAndDelete(key, absence) {
			giveUp()
		}
	})
}

func (a *absentOwners) returned(key processKey) { a.since.Delete(key) }
