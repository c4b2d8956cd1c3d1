package actor

import (
	"fmt"
	"path/filepath"
)

// NotAdopted is the Outcome of an actor whose sandbox still exists, and has no egress. It stays until Terminate, or for
// the next process to Adopt.
const NotAdopted Reason = "NotAdopted"

// discardFile is made by an administrator, in a sandbox's directory, to give the sandbox up.
const discardFile = "discard"

// Kept reports whether the actor is Done, with the outcome NotAdopted.
func (a *Actor) Kept() bool {
	select {
	case <-a.status.done:
		return a.status.phase == phaseKept
	default:
		return false
	}
}

// keep ends the actor's side of a sandbox that cannot be adopted, and changes nothing of the sandbox. It needs the operation lock.
func (a *Actor) keep(cause error) {
	a.disconnect()
	a.leftover = &pendingTeardown{steps: a.sandbox.takeUndo()}
	a.finish(phaseKept, &Failure{Reason: NotAdopted, Message: fmt.Sprintf(
		"sandbox %s could not be adopted, and is kept with no egress: %v; fix that and start Sluice again, "+
			"or create the file %s first to give up what the sandbox holds", a.sandbox.dir.id, cause, filepath.Join(a.sandbox.dir.path, discardFile))})
}

// expendable reports whether a sandbox that cannot be adopted holds nothing to keep.
func (h *Host) expendable(found foundSandbox) bool {
	// A reboot leaves neither the mount nor a process, and a sandbox's memory ends with its processes.
	return found.record.Tenancy.Disposable || !found.dir.mounted() && !h.handleOf(found.dir).HasProcesses()
}
