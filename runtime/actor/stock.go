package actor

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/runtime/image"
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
	maxEmpties  = 4
	maxNetworks = 4
)

// stock is the sites that are made ahead of time. One goroutine makes them, one at a time.
type stock struct {
	host *Host
	// wake has the goroutine look again.
	wake chan struct{}

	mu      sync.Mutex
	shelves map[string]*shelf
	// networks are sites with nothing more than that.
	networks []*site
	// room bounds the spares, and may be nil.
	room func() int
	// busy counts the starts and checkpoints under way, and lastBusy is when one last ended.
	busy     int
	lastBusy time.Time
	// yieldingSince is when a refill that is due first gave way, or zero.
	yieldingSince time.Time
	// low means that memory is, so that nothing is kept but the networks.
	low bool
	// stop is nil while there is no goroutine.
	stop   func()
	closed bool
}

// shelf is the sites of one snapshot.
type shelf struct {
	Want
	// base identifies what they were made from. It is empty until one has been.
	base            string
	spares, empties []*site
	// failures counts the sites in a row that could not be made, or died. None is tried before retry.
	failures int
	retry    time.Time
	// retrySpare follows a spare for which there was no memory.
	retrySpare time.Time
}

func newStock(h *Host) *stock {
	return &stock{host: h, wake: make(chan struct{}, 1), shelves: map[string]*shelf{}}
}

// KeepSpares replaces what the host keeps ready. room, unless nil, says how many spares it may have at present.
func (h *Host) KeepSpares(wants []Want, room func() int) {
	s := h.stock
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.shelves
	s.shelves, s.room = map[string]*shelf{}, room
	for _, want := range wants {
		if want.Spares <= 0 || s.closed || s.shelves[want.Snapshot] != nil {
			continue
		}
		sh := old[want.Snapshot]
		if sh == nil {
			sh = &shelf{}
		}
		delete(old, want.Snapshot)
		sh.Want, s.shelves[want.Snapshot] = want, sh
		s.cut(&sh.spares, want.Spares)
		s.cut(&sh.empties, sh.wantedEmpties())
	}
	for _, sh := range old {
		s.clear(sh)
	}
	if len(s.shelves) == 0 {
		s.cut(&s.networks, 0)
	} else if s.stop == nil {
		s.stop = s.startRefills()
	}
	s.nudge()
}

// DropSpares removes what was made from a snapshot that is being deleted.
func (h *Host) DropSpares(name string) {
	s := h.stock
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.shelves[name]; old != nil {
		s.clear(old)
		// A site that is being made for the old shelf is not wanted on the new one.
		s.shelves[name] = &shelf{Want: old.Want}
		s.shelves[name].backOff()
	}
}

// Stocked counts the sites that are ready, by how much of them is.
func (h *Host) Stocked(head Head) (count int) {
	s := h.stock
	s.mu.Lock()
	defer s.mu.Unlock()
	if head == NoHead {
		return len(s.networks)
	}
	for _, sh := range s.shelves {
		count += len(*sh.of(head))
	}
	return count
}

func (sh *shelf) wantedEmpties() int { return min(sh.Spares, maxEmpties) }

func (sh *shelf) of(head Head) *[]*site {
	if head == Spare {
		return &sh.spares
	}
	return &sh.empties
}

// take returns the site that is furthest along for a snapshot, which may be nil, or nil. None is given out twice.
func (s *stock) take(snap *snapshot.Snapshot) *site {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lists []*[]*site
	if snap != nil && snap.Base() != "" {
		if sh := s.shelves[snap.Name]; sh != nil && sh.base == snap.Base() {
			lists = append(lists, &sh.spares)
		}
		for _, sh := range s.shelves {
			if sh.base == snap.Base() {
				lists = append(lists, &sh.empties)
			}
		}
	}
	for _, list := range append(lists, &s.networks) {
		if s.dropDead(list); len(*list) > 0 {
			made := (*list)[0]
			*list = slices.Delete(*list, 0, 1)
			return made
		}
	}
	return nil
}

// yield holds refills back until done is called.
func (s *stock) yield() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.busy--
		s.lastBusy = time.Now()
		s.nudge()
	}
}

func (s *stock) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// cut, clear and dropDead need the lock.
func (s *stock) cut(list *[]*site, keep int) {
	for len(*list) > keep {
		last := len(*list) - 1
		s.host.dispose((*list)[last].undo)
		*list = slices.Delete(*list, last, last+1)
	}
}

func (s *stock) clear(sh *shelf) {
	s.cut(&sh.spares, 0)
	s.cut(&sh.empties, 0)
}

func (s *stock) dropDead(list *[]*site) (found bool) {
	*list = slices.DeleteFunc(*list, func(made *site) bool {
		dead := made.sandbox != nil && !made.sandbox.Alive()
		if dead {
			found = true
			s.host.dispose(made.undo)
		}
		return dead
	})
	return found
}

func (s *stock) close() {
	s.mu.Lock()
	s.closed = true
	stop := s.stop
	s.mu.Unlock()
	s.host.KeepSpares(nil, nil)
	if stop != nil {
		stop()
	}
}
