package actor

import "slices"

// phase is where an actor is in its life.
type phase string

// The phases. The last three are final: an actor that is resumed or adopted is a new Actor.
const (
	phaseNew           phase = "new"
	phaseStarting      phase = "starting"
	phaseAdopting      phase = "adopting"
	phaseRunning       phase = "running"
	phaseCheckpointing phase = "checkpointing"
	phaseEnded         phase = "ended"
	// phaseDetached leaves the sandbox running, for the next process to adopt.
	phaseDetached phase = "detached"
	// phaseKept leaves a sandbox that could not be adopted as it was found.
	phaseKept phase = "kept"
)

type move struct{ from, to phase }

// moves is every legal change of phase.
var moves = []move{
	{phaseNew, phaseStarting}, // Run or Restore
	{phaseNew, phaseAdopting}, // Adopt
	{phaseNew, phaseEnded},    // Terminate or Detach, or it failed under an earlier process.

	{phaseStarting, phaseRunning}, // The five steps have passed.
	{phaseStarting, phaseEnded},   // A step failed, or the start was cancelled or terminated.

	{phaseAdopting, phaseRunning}, // The sandbox answers.
	{phaseAdopting, phaseEnded},   // It had exited, or it cannot be adopted and holds no work.
	{phaseAdopting, phaseKept},    // It cannot be adopted, and may hold work.

	{phaseRunning, phaseCheckpointing}, // Checkpoint
	{phaseRunning, phaseEnded},         // A container exited, the sandbox hung, or Terminate.
	{phaseRunning, phaseDetached},      // Detach, with a Tenancy

	{phaseCheckpointing, phaseRunning}, // KeepRunning, or the checkpoint failed.
	{phaseCheckpointing, phaseEnded},   // The snapshot is published, or the sandbox hung.
}

func (p phase) final() bool {
	return !slices.ContainsFunc(moves, func(m move) bool { return m.from == p })
}

// status is an actor's phase and how it ended. The actor's operation lock guards it until done is closed, and from then
// on nothing changes and anyone may read it. Whoever has just taken that lock sees phaseNew, phaseRunning or a final phase.
type status struct {
	phase   phase
	outcome *Failure
	done    chan struct{}
}

func newStatus() status { return status{phase: phaseNew, done: make(chan struct{})} }

// move changes the phase, unless that is not in moves. outcome is kept if the new phase is final.
func (s *status) move(to phase, outcome *Failure) (moved bool) {
	if !slices.Contains(moves, move{s.phase, to}) {
		return false
	}
	if s.phase = to; to.final() {
		s.outcome = outcome
		close(s.done)
	}
	return true
}
