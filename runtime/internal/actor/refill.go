package actor

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
)

const (
	// refillPause is how long a refill waits after a start or a checkpoint, so that a new actor can first answer its caller.
	refillPause = 100 * time.Millisecond
	// longestYield keeps a slow start, or a steady stream of them, from stopping the refills.
	longestYield = 2 * time.Second
	// poolCheck is how often memory is checked, and dead sandboxes are replaced.
	poolCheck = time.Second
)

var refillBackoff = backoff.Policy{First: time.Second, Max: 5 * time.Minute}

var errNoMemory = errors.New("it would leave too little memory")

// refill is one sandbox to make. set is nil for a network.
type refill struct {
	set       *warmSet
	want      Want
	headStart HeadStart
}

func (p *warmPool) startRefills() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			next, wait := p.review()
			if next != nil {
				p.fill(ctx, *next)
				continue
			}
			select {
			case <-ctx.Done():
			case <-p.wake:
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
func (p *warmPool) review() (next *refill, wait time.Duration) {
	p.mu.Lock()
	roomOf := p.room
	p.mu.Unlock()
	room := math.MaxInt
	if roomOf != nil {
		room = max(roomOf(), 0)
	}
	available := availableMemory(0)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.low = available < lowMemory || p.low && available < enoughMemory
	// The emptiest set comes first, so that every snapshot has one spare before any has two.
	sets := slices.SortedFunc(maps.Values(p.sets), func(a, b *warmSet) int {
		return len(a.spares) + len(a.empties) - len(b.spares) - len(b.empties)
	})
	full := room == 0
	for _, set := range sets {
		if spare, empty := p.dropDead(&set.spares), p.dropDead(&set.empties); spare || empty {
			set.backOff()
		}
		if p.low {
			p.evict(set)
		}
		if full {
			p.clear(set)
		}
		set.room = room
		p.cut(&set.empties, set.wantedEmpties())
		p.cut(&set.spares, room)
		room -= len(set.spares)
	}
	if !p.low && !full {
		next = p.lacking(sets, room > 0)
	}
	if next != nil && (p.busy > 0 || time.Since(p.lastBusy) < refillPause) {
		if p.yieldingSince.IsZero() {
			p.yieldingSince = time.Now()
		}
		if time.Since(p.yieldingSince) < longestYield {
			return nil, refillPause
		}
	}
	p.yieldingSince = time.Time{}
	return next, poolCheck
}

// lacking returns the first sandbox that the sets lack, or nil. It needs the lock.
func (p *warmPool) lacking(sets []*warmSet, room bool) *refill {
	for _, set := range sets {
		now := time.Now()
		spare := len(set.spares) < set.Spares && room && now.After(set.retrySpare)
		switch empty := len(set.empties) < set.wantedEmpties() && p.host.Runsc.CanReplaceRoot(); {
		case now.Before(set.retry):
		case spare && (!empty || len(set.spares) <= len(set.empties)):
			return &refill{set, set.Want, Spare}
		case empty:
			return &refill{set, set.Want, EmptySandbox}
		}
	}
	if len(sets) > 0 && len(p.networks) < maxNetworks {
		return &refill{headStart: NoHeadStart}
	}
	return nil
}

func (p *warmPool) evict(set *warmSet) {
	if len(set.spares)+len(set.empties) > 0 {
		p.host.Logger.Warn("memory is low, so spares are removed", "snapshot", set.Snapshot)
	}
	p.clear(set)
}

func (set *warmSet) backOff() {
	set.failures++
	set.retry = time.Now().Add(refillBackoff.Delay(set.failures))
}

// fill makes one sandbox, and adds it to the pool if it is still wanted.
func (p *warmPool) fill(ctx context.Context, r refill) {
	p.host.transient.Add(1)
	defer p.host.transient.Add(-1)
	made := p.host.newSandbox()
	base, err := p.make(ctx, made, r)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errNoMemory) {
		p.host.Logger.Warn("cannot make a sandbox ahead of time", "snapshot", r.want.Snapshot, "error", err)
	}
	if !p.add(made, base, r, err) {
		p.host.dispose(made.undo)
	}
	if err != nil && r.set == nil {
		time.Sleep(poolCheck)
	}
}

func (p *warmPool) make(ctx context.Context, made *sandbox, r refill) (base string, err error) {
	if r.set == nil {
		return "", made.makeDirAndNetwork(func() error { return nil })
	}
	from, release, err := p.host.openSnapshot(ctx, r.want.Snapshot, true)
	if err != nil {
		return "", err
	}
	defer release()
	if r.headStart == Spare && availableMemory(from.snapshot.Manifest.Size()) < enoughMemory {
		return "", errNoMemory
	}
	if err := made.boot(ctx, from, r.want.Pull, r.headStart); err != nil {
		return "", err
	}
	if r.headStart == Spare {
		if err := made.freeze(ctx, from.snapshot); err != nil {
			return "", err
		}
	}
	made.gvisor.Prioritize()
	return from.snapshot.Base(), nil
}

func (p *warmPool) add(made *sandbox, base string, r refill, failure error) (kept bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch set := r.set; {
	case errors.Is(failure, errNoMemory):
		set.retrySpare = time.Now().Add(5 * poolCheck)
	case failure != nil && set != nil:
		set.backOff()
	case failure != nil || len(p.sets) == 0:
	case set == nil:
		p.networks = append(p.networks, made)
		return true
	case p.sets[set.Snapshot] == set:
		if set.base != base {
			p.clear(set)
		}
		set.base, set.failures, *set.of(r.headStart) = base, 0, append(*set.of(r.headStart), made)
		p.cut(&set.spares, set.Spares)
		set.demand.refilled(len(set.empties) >= set.wantedEmpties())
		return true
	}
	return false
}
