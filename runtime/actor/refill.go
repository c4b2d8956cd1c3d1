package actor

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// refillPause is the quiet that a refill waits for, in which an actor that has just started answers its caller.
	refillPause = 100 * time.Millisecond
	// longestYield keeps a slow start, or a steady stream of them, from stopping the refills.
	longestYield = 2 * time.Second
	// stockCheck is how often memory is checked, and dead sites are replaced.
	stockCheck      = time.Second
	lastRefillRetry = 5 * time.Minute
)

var errNoMemory = errors.New("it would leave too little memory")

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
	available := availableMemory(0)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.low = available < lowMemory || s.low && available < enoughMemory
	// The emptiest shelf comes first, so that every snapshot has one spare before any has two.
	shelves := slices.SortedFunc(maps.Values(s.shelves), func(a, b *shelf) int {
		return len(a.spares) + len(a.empties) - len(b.spares) - len(b.empties)
	})
	full := room == 0
	for _, sh := range shelves {
		if spare, empty := s.dropDead(&sh.spares), s.dropDead(&sh.empties); spare || empty {
			sh.backOff()
		}
		if s.low {
			s.giveWay(sh)
		}
		if full {
			s.clear(sh)
		}
		s.cut(&sh.spares, room)
		room -= len(sh.spares)
	}
	if !s.low && !full {
		next = s.lacking(shelves, room > 0)
	}
	if next != nil && (s.busy > 0 || time.Since(s.lastBusy) < refillPause) {
		if s.yieldingSince.IsZero() {
			s.yieldingSince = time.Now()
		}
		if time.Since(s.yieldingSince) < longestYield {
			return nil, refillPause
		}
	}
	s.yieldingSince = time.Time{}
	return next, stockCheck
}

// lacking returns the first site that the shelves lack, or nil. It needs the lock.
func (s *stock) lacking(shelves []*shelf, room bool) *order {
	for _, sh := range shelves {
		now := time.Now()
		spare := len(sh.spares) < sh.Spares && room && now.After(sh.retrySpare)
		switch empty := len(sh.empties) < sh.wantedEmpties(); {
		case now.Before(sh.retry):
		case spare && (!empty || len(sh.spares) <= len(sh.empties)):
			return &order{sh, sh.Want, Spare}
		case empty:
			return &order{sh, sh.Want, EmptySandbox}
		}
	}
	if len(shelves) > 0 && len(s.networks) < maxNetworks {
		return &order{head: NoHead}
	}
	return nil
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
	s.host.passing.Add(1)
	defer s.host.passing.Add(-1)
	made := s.host.newSite()
	base, err := s.make(ctx, made, o)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errNoMemory) {
		s.host.Logger.Warn("cannot make a sandbox ahead of time", "snapshot", o.want.Snapshot, "error", err)
	}
	if !s.shelve(made, base, o, err) {
		s.host.dispose(made.undo)
	}
	if err != nil && o.shelf == nil {
		time.Sleep(stockCheck)
	}
}

func (s *stock) make(ctx context.Context, made *site, o order) (base string, err error) {
	if o.shelf == nil {
		if err := made.lay(func() error { return nil }); err != nil {
			return "", err
		}
		return "", made.network.AwaitRedirects()
	}
	from, release, err := s.host.openSnapshot(ctx, o.want.Snapshot, true)
	if err != nil {
		return "", err
	}
	defer release()
	if o.head == Spare && availableMemory(from.snapshot.Manifest.Size()) < enoughMemory {
		return "", errNoMemory
	}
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

func (s *stock) shelve(made *site, base string, o order, failure error) (kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sh := o.shelf; {
	case errors.Is(failure, errNoMemory):
		sh.retrySpare = time.Now().Add(5 * stockCheck)
	case failure != nil && sh != nil:
		sh.backOff()
	case failure != nil || len(s.shelves) == 0:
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
