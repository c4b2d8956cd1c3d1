package soak_test

import (
	"fmt"
	"net/http"
	"path"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// actor is the model of an actor's memory: a counter, and a token from its golden boot.
type actor struct {
	name string
	// awake actors get the background traffic.
	awake atomic.Bool
	// sent counts the increments that were asked for, of which those with no answer may or may not have happened.
	sent atomic.Int64
	// acknowledged is the last count that was answered.
	acknowledged atomic.Int64

	// asking lets one increment at a time be under way, and guards boot.
	asking sync.Mutex
	boot   string
}

// judge takes the answer to an increment.
func (a *actor) judge(state rig.State) error {
	count, last := int64(state.Count), a.acknowledged.Swap(int64(state.Count))
	switch {
	case count <= last:
		return fmt.Errorf("lost state: %s counts %d after it had acknowledged %d", a.name, count, last)
	case count > a.sent.Load():
		return fmt.Errorf("foreign state: %s counts %d after %d requests", a.name, count, a.sent.Load())
	case state.Name != a.name || a.boot != "" && state.Boot != a.boot:
		return fmt.Errorf("foreign state: %s of boot %s answers as %s of boot %s", a.name, a.boot, state.Name, state.Boot)
	}
	a.boot = state.Boot
	return nil
}

// origin is a server, and the model of its grant.
type origin struct {
	*front.Server
	// rule is its destination in the policy, and granted says whether the policy has it.
	rule    string
	granted bool
	// era grows when a revocation is acknowledged, which makes it odd, and again before the next grant is sent.
	era atomic.Int64
}

// target is a URL that carries the era in which its request began.
func (o *origin) target() string { return o.URL + "/" + strconv.FormatInt(o.era.Load(), 10) }

// judge takes a request that has arrived. One that began before the revocation was acknowledged may still be on its way.
func (o *origin) judge(r *http.Request) error {
	if era, _ := strconv.ParseInt(path.Base(r.URL.Path), 10, 64); era%2 == 1 && era == o.era.Load() {
		return fmt.Errorf("a request reached %s after its revocation was acknowledged", o.URL)
	}
	return nil
}
