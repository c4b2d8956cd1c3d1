package actor

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// refillPause is the quiet that a refill waits for, in which an actor that has just started answers its caller.
	refillPause = 100 * time.Millisecond
	// stockCheck is how often memory is checked, and dead sites are replaced.
	stockCheck      = time.Second
	lastRefillRetry = 5 * time.Minute
)

// order is one site to make. shelf is nil for a network.
type order struct {
	shelf *shelf
	want  Want
	head  Head
}

func (s *stock) startRefills() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			next, wait := s.review()
			if next != nil {
				s.fill(ctx, *next)
				continue
			}
			select {
			case <-ctx.Done():
			case <-s.wake:
				// Looking would take the processor from the very work that the refill must yield to.
				time.Sleep(refillPause)
			case <-time.After(wait):
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// review removes what must go, and returns what to make now or else how long to wait.
func (s *stock) review() (next *order, wait time.Duration) {
	s.mu.Lock()
	roomOf := s.room
	s.mu.Unlock()
	room := math.MaxInt
	if roomOf != nil {
		room = max(roomOf(), 0)
	}
	available := availableMemory()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.low = available < lowMemory || s.low && available < enoughMemory
	// The emptiest shelf comes first, so that every snapshot has one spare before any has two.
	shelves := slices.SortedFunc(maps.Values(s.shelves), func(a, b *shelf) int {
		return len(a.spares) + len(a.empties) - len(b.spares) - len(b.empties)
	})
	for _, sh := range shelves {
		if spare, empty := s.dropDead(&sh.spares), s.dropDead(&sh.empties); spare || empty {
			sh.backOff()
		}
		if s.low {
			s.giveWay(sh)
		}
		s.cut(&sh.spares, room)
		room -= len(sh.spares)
	}
	if quiet := time.Since(s.lastBusy); s.busy > 0 || s.low {
		return nil, stockCheck
	} else if quiet < refillPause {
		return nil, refillPause - quiet
	}
	for _, sh := range shelves {
		switch {
		case time.Now().Before(sh.retry):
		case len(sh.spares) < sh.Spares && room > 0 && (len(sh.spares) == 0 || len(sh.empties) > 0):
			return &order{sh, sh.Want, Spare}, 0
		case len(sh.empties) < sh.wantedEmpties():
			return &order{sh, sh.Want, EmptySandbox}, 0
		}
	}
	if len(shelves) > 0 && len(s.networks) < maxNetworks {
		return &order{head: NoHead}, 0
	}
	return nil, stockCheck
}

func (s *stock) giveWay(sh *shelf) {
	if len(sh.spares)+len(sh.empties) > 0 {
		s.host.Logger.Warn("memory is low, so spares give way", "snapshot", sh.Snapshot)
	}
	s.clear(sh)
}

func (sh *shelf) backOff() {
	sh.retry = time.Now().Add(min(time.Second<<min(sh.failures, 16), lastRefillRetry))
	sh.failures++
}

// fill makes one site, and shelves it if it is still wanted.
func (s *stock) fill(ctx context.Context, o order) {
	made := s.host.newSite()
	base, err := s.make(ctx, made, o)
	if err != nil && ctx.Err() == nil {
		s.host.Logger.Warn("cannot make a sandbox ahead of time", "snapshot", o.want.Snapshot, "error", err)
	}
	if !s.shelve(made, base, o, err == nil) {
		s.host.dispose(made.undo)
	}
	if err != nil && o.shelf == nil {
		time.Sleep(stockCheck)
	}
}

func (s *stock) make(ctx context.Context, made *site, o order) (base string, err error) {
	if o.shelf == nil {
		return "", made.lay(func() error { return nil })
	}
	from, release, err := s.host.openSnapshot(ctx, o.want.Snapshot, true)
	if err != nil {
		return "", err
	}
	defer release()
	if err := made.boot(ctx, from, o.want.Pull); err != nil {
		return "", err
	}
	if o.head == Spare {
		if err := made.freeze(ctx, from.snapshot); err != nil {
			return "", err
		}
	}
	made.sandbox.Prioritize()
	return from.snapshot.Base(), nil
}

func (s *stock) shelve(made *site, base string, o order, whole bool) (kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sh := o.shelf; {
	case !whole && sh != nil:
		sh.backOff()
	case !whole || len(s.shelves) == 0:
	case sh == nil:
		s.networks = append(s.networks, made)
		return true
	case s.shelves[sh.Snapshot] == sh:
		if sh.base != base {
			s.clear(sh)
		}
		sh.base, sh.failures, *sh.of(o.head) = base, 0, append(*sh.of(o.head), made)
		s.cut(&sh.spares, sh.Spares)
		return true
	}
	return false
}
