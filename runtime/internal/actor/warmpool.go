package actor

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/snapshot"
)

// Want asks for the spares of one snapshot. With any, the host also keeps a few empty sandboxes for the snapshot's
// descendants, and a few networks for anything else.
type Want struct {
	Snapshot string
	Spares   int
	Pull     image.PullOptions
}

const (
	// A snapshot has up to usualEmpties empty sandboxes, and up to maxEmpties after a burst of starts.
	usualEmpties = 4
	maxEmpties   = 32
	maxNetworks  = 4
)

// warmPool is the sandboxes that are made ahead of time. One goroutine makes them, one at a time.
type warmPool struct {
	host *Host
	// wake makes the goroutine review the pool.
	wake chan struct{}

	// mu guards the rest, and the sets.
	mu   sync.Mutex
	sets map[string]*warmSet
	// networks are sandboxes with nothing more than that.
	networks []*sandbox
	// room bounds the spares, and may be nil.
	room func() int
	// busy counts the starts and checkpoints under way, and lastBusy is when one last ended.
	busy     int
	lastBusy time.Time
	// yieldingSince is when a refill that is due was first put off, or zero.
	yieldingSince time.Time
	// low is set while memory is low. Only the networks are kept then.
	low bool
	// stop is nil while there is no goroutine.
	stop   func()
	closed bool
}

// warmSet is the sandboxes of one snapshot.
type warmSet struct {
	Want
	// base identifies what they were made from. It is empty until one has been.
	base            string
	spares, empties []*sandbox
	// failures counts the sandboxes in a row that could not be made, or died. None is tried before retry.
	failures int
	retry    time.Time
	// retrySpare follows a spare for which there was no memory.
	retrySpare time.Time
	demand     demand
	// room is how many more actors the worker would take, as of the last review.
	room int
}

func newWarmPool(h *Host) *warmPool {
	return &warmPool{host: h, wake: make(chan struct{}, 1), sets: map[string]*warmSet{}}
}

// KeepSpares replaces what the host keeps ready. room, unless nil, says how many spares it may have at present.
func (h *Host) KeepSpares(wants []Want, room func() int) {
	p := h.warmPool
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.sets
	p.sets, p.room = map[string]*warmSet{}, room
	for _, want := range wants {
		if want.Spares <= 0 || p.closed || p.sets[want.Snapshot] != nil {
			continue
		}
		set := old[want.Snapshot]
		if set == nil {
			set = &warmSet{}
		}
		delete(old, want.Snapshot)
		set.Want, p.sets[want.Snapshot] = want, set
		p.cut(&set.spares, want.Spares)
	}
	for _, set := range old {
		p.clear(set)
	}
	if len(p.sets) == 0 {
		p.cut(&p.networks, 0)
	} else if p.stop == nil {
		p.stop = p.startRefills()
	}
	p.notify()
}

// DropSpares removes what was made from a snapshot that is being deleted.
func (h *Host) DropSpares(name string) {
	p := h.warmPool
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.sets[name]; old != nil {
		p.clear(old)
		// A sandbox that is being made for the old set is not wanted on the new one.
		p.sets[name] = &warmSet{Want: old.Want}
		p.sets[name].backOff()
	}
}

// CountWarm counts the sandboxes that are ready, with the given head start.
func (h *Host) CountWarm(headStart HeadStart) (count int) {
	p := h.warmPool
	p.mu.Lock()
	defer p.mu.Unlock()
	if headStart == NoHeadStart {
		return len(p.networks)
	}
	for _, set := range p.sets {
		count += len(*set.of(headStart))
	}
	return count
}

// WantedEmpties is how many empty sandboxes the host aims to have, memory permitting.
func (h *Host) WantedEmpties() (count int) {
	p := h.warmPool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, set := range p.sets {
		count += set.wantedEmpties()
	}
	return count
}

// wantedEmpties follows demand, as the spares do not: each of those holds a workload's memory, so their number is the user's.
func (set *warmSet) wantedEmpties() int {
	return max(min(set.Spares, usualEmpties), min(min(set.demand.recent(time.Now()), set.room)-set.Spares, maxEmpties))
}

func (set *warmSet) of(headStart HeadStart) *[]*sandbox {
	if headStart == Spare {
		return &set.spares
	}
	return &set.empties
}

// take removes and returns the most complete sandbox that suits a start, or nil if there is none.
func (p *warmPool) take(from source) *sandbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	var lists []*[]*sandbox
	if snap := from.snapshot; snap != nil && from.runsc == p.host.Runsc {
		// A spare has a copy of the snapshot's files, as one who inherits them gets.
		if set := p.sets[snap.Name]; set != nil && set.base == snap.Base() && from.files.stored.Inherited && !from.files.reuse {
			lists = append(lists, &set.spares)
		}
		for _, set := range p.sets {
			if set.base != "" && set.base == snap.Base() {
				set.demand.started(time.Now())
			}
			if len(set.empties) > 0 && set.empties[0].suits(snap) {
				lists = append(lists, &set.empties)
			}
		}
	}
	for _, list := range append(lists, &p.networks) {
		if p.dropDead(list); len(*list) > 0 {
			// The newest is the likeliest to be in the processor's caches.
			last := len(*list) - 1
			made := (*list)[last]
			*list = slices.Delete(*list, last, last+1)
			return made
		}
	}
	return nil
}

// suits reports whether a snapshot can be restored into an empty sandbox. It may be from a later boot than the sandbox's.
func (s *sandbox) suits(snap *snapshot.Snapshot) bool {
	alike := slices.EqualFunc(s.containerRecords(), snap.Manifest.Containers, func(made, wanted snapshot.Container) bool {
		if made.Image != wanted.Image || wanted.Workspace == nil {
			return false
		}
		wanted.Workspace = made.Workspace
		return reflect.DeepEqual(made, wanted)
	})
	if !alike || s.artifacts == nil {
		return alike
	}
	theirs, err := s.host.Snapshots.ArtifactsOf(snap.Holder())
	return err == nil && theirs != nil && theirs.Dir == s.artifacts.Dir
}

// yield holds refills back until done is called.
func (p *warmPool) yield() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.busy--
		p.lastBusy = time.Now()
		p.notify()
	}
}

func (p *warmPool) notify() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// cut, clear and dropDead need the lock.
func (p *warmPool) cut(list *[]*sandbox, keep int) {
	for len(*list) > keep {
		p.host.dispose((*list)[0].undo)
		*list = slices.Delete(*list, 0, 1)
	}
}

func (p *warmPool) clear(set *warmSet) {
	p.cut(&set.spares, 0)
	p.cut(&set.empties, 0)
}

func (p *warmPool) dropDead(list *[]*sandbox) (found bool) {
	*list = slices.DeleteFunc(*list, func(made *sandbox) bool {
		dead := made.gvisor != nil && !made.gvisor.Alive()
		if dead {
			found = true
			p.host.dispose(made.undo)
		}
		return dead
	})
	return found
}

func (p *warmPool) close() {
	p.mu.Lock()
	p.closed = true
	stop := p.stop
	p.mu.Unlock()
	p.host.KeepSpares(nil, nil)
	if stop != nil {
		stop()
	}
}
