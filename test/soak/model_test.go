package soak_test

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// process stands for one boot of the workload, and for every clone of it.
type process struct {
	// bootedIn is the actor, or empty for a golden build.
	bootedIn string
	// token is what the workload drew as it booted. It is empty until an answer has shown it.
	token string
}

// tokens knows the process of each token that has been seen. Its lock also guards process.token.
type tokens struct {
	sync.Mutex
	owners map[string]*process
}

// match reports whether a token is that of a process. A process that has not answered yet must have a new one.
func (t *tokens) match(p *process, token string) bool {
	t.Lock()
	defer t.Unlock()
	if p.token == "" && t.owners[token] == nil {
		p.token, t.owners[token] = token, p
	}
	return p.token == token
}

// memory is a process and its counter. The zero value is no memory.
type memory struct {
	process *process
	// acknowledged is the last count that was answered. sent also has the increments with no answer, which may have happened.
	acknowledged, sent int
}

// snapshot never changes.
type snapshot struct {
	takenOn *edition
	files   files
	memory  memory
}

// savedState is what an actor starts from.
type savedState struct {
	*snapshot
	edition *edition
	// upgraded means that the snapshot is from before an upgrade, so only a revert brings its memory back.
	upgraded bool
}

func savedOn(e *edition, f files, m memory) savedState {
	return savedState{snapshot: &snapshot{e, f, m}, edition: e}
}

func (s savedState) hasMemory() bool { return s.memory.process != nil && !s.upgraded }

func (s savedState) isGolden() bool { return s.snapshot == s.takenOn.golden.snapshot }

// checkpoint is the model of one.
type checkpoint struct {
	name string
	savedState
	// keptFor is the actor that an automatic one is deleted with.
	keptFor *actor
}

// actor is the model of one. The traffic uses only name, awake and memory.
type actor struct {
	name string
	// awake actors get the traffic. The others are suspended or failed, or their memory is about to be replaced.
	awake atomic.Bool
	// asking lets one increment at a time be under way, and guards memory.
	asking sync.Mutex
	memory memory

	failed bool
	files  files
	// saved is its last snapshot, and the edition that it runs on.
	saved savedState
}

// pause returns once the traffic leaves the counter alone.
func (a *actor) pause() {
	a.awake.Store(false)
	a.remembered()
}

func (a *actor) remembered() memory {
	a.asking.Lock()
	defer a.asking.Unlock()
	return a.memory
}

func (a *actor) run(m memory) {
	a.asking.Lock()
	defer a.asking.Unlock()
	a.memory, a.failed = m, false
}

// boot gives the actor new processes on the files that it has.
func (a *actor) boot() { a.run(memory{process: &process{bootedIn: a.name}}) }

// startFrom discards all that the actor had.
func (a *actor) startFrom(state savedState) {
	if a.saved, a.files = state, state.files; state.hasMemory() {
		a.run(state.memory)
	} else {
		a.boot()
	}
}

// beginSnapshot precedes a snapshot of an actor that has not failed, and what it returns follows it. The traffic counts on
// in between, so the snapshot may have any count from the first moment to the second.
func (a *actor) beginSnapshot() func() savedState {
	before := a.remembered()
	return func() savedState {
		before.sent = a.remembered().sent
		return savedOn(a.saved.edition, a.files, before)
	}
}

// leftBehind is what a failed actor has: its last snapshot if that has its files, image and disk, and otherwise the files alone.
func (a *actor) leftBehind() savedState {
	if then, now := a.saved.takenOn, a.saved.edition; a.files.same(a.saved.files) && then.image == now.image && then.diskGiB == now.diskGiB {
		return a.saved
	}
	return savedOn(a.saved.edition, a.files, memory{})
}

// beginCopy is beginSnapshot for an actor in any phase.
func (a *actor) beginCopy() func() savedState {
	if a.failed {
		return a.leftBehind
	}
	return a.beginSnapshot()
}

// judge takes the answer to an increment. It needs the lock.
func (a *actor) judge(state rig.State, known *tokens) error {
	m := a.memory
	a.memory.acknowledged = state.Count
	switch {
	case !known.match(m.process, state.Boot):
		return fmt.Errorf("wrong memory: %s answers from boot %s, and should have that of %+v", a.name, state.Boot, *m.process)
	case state.Count <= m.acknowledged:
		return fmt.Errorf("lost state: %s counts %d after it had acknowledged %d", a.name, state.Count, m.acknowledged)
	case state.Count > m.sent:
		return fmt.Errorf("foreign state: %s counts %d after %d requests", a.name, state.Count, m.sent)
	// The workload learns its name only after a restore.
	case state.Name != a.name && (state.Name != "" || m.process.bootedIn != a.name):
		return fmt.Errorf("foreign state: %s answers as %q", a.name, state.Name)
	}
	return nil
}
