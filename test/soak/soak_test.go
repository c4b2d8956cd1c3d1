// Package soak_test puts one installation through random operations, traffic and kills, and checks it against a model.
package soak_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

var (
	operations = flag.Int("operations", 32, "how many operations to make")
	seed       = flag.Uint64("seed", 1, "what decides the operations, and which are interrupted; 0 draws one")
)

func TestMain(m *testing.M) { rig.Main(m) }

type soak struct {
	t   *testing.T
	r   *rig.Rig
	api *control.Client
	// The traffic reads these two, and only the test's own goroutine replaces them.
	daemon atomic.Pointer[rig.Daemon]
	actors atomic.Pointer[[]*actor]

	checkpoints []*checkpoint
	origins     []*origin
	images      []*image
	// editions are by name, and newest has the last of each template.
	editions map[string]*edition
	newest   map[int]*edition
	tokens   tokens

	// random deals the deck, and seeds details anew for each operation.
	random, details *rand.Rand
	deck            []string
	serial          int
	// took is how long each kind of operation last ran for.
	took map[string]time.Duration
	// step numbers the operations, and tally counts them by kind.
	step  int
	tally map[string]int
	// history is shown if the test fails.
	history []string

	answered, unanswered, allowed, refused atomic.Int64
}

const (
	// killEvery is how many operations there are for each kill, in the half of the soak that has kills.
	killEvery = 4
	// killWithin stands for the length of a kind of operation that has not run yet.
	killWithin = 150 * time.Millisecond
	callers    = 2
)

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("to repeat this: make soak SEED=%d OPERATIONS=%d", *seed, *operations)
	s := newSoak(t)

	// Leaks show only within one daemon's life, so the second half has no kill. Its first part fills caches and pools.
	half := *operations / 2
	s.run(half, true)
	warmUp := max(half/5, min(half/2, len(kinds)))
	s.run(warmUp, false)
	before := s.rest()
	t.Logf("after %4d operations: %s", s.step, before)
	s.run(*operations-half-warmUp, false)
	after := s.rest()
	for deadline := time.Now().Add(rig.Patience / 3); len(after.beyond(before)) > 0 && time.Now().Before(deadline); {
		after = s.measure()
	}
	t.Logf("after %4d operations: %s", s.step, after)
	assert.Empty(t, after.beyond(before), "these have grown")

	t.Logf("operations: %v", s.tally)
	t.Logf("increments: %d answered, %d not; fetches: %d allowed, %d refused",
		s.answered.Load(), s.unanswered.Load(), s.allowed.Load(), s.refused.Load())
}

func newSoak(t *testing.T) *soak {
	r := rig.New(t)
	r.SweepOnFailure()
	s := &soak{
		t: t, r: r, api: r.Control(), random: rand.New(rand.NewPCG(*seed, 0)), details: rand.New(rand.NewPCG(*seed, 1)),
		editions: map[string]*edition{}, newest: map[int]*edition{}, tokens: tokens{owners: map[string]*process{}},
		took: map[string]time.Duration{}, tally: map[string]int{},
	}
	s.images = []*image{s.newImage("first"), s.newImage("second")}
	s.actors.Store(new([]*actor))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the operations were:\n" + strings.Join(s.history, "\n"))
		}
	})
	// One each for plain HTTP, relayed TLS and intercepted TLS.
	for i, rule := range []string{"{origin: %q}", "{origin: %q}", "{origin: %q, methods: [GET]}"} {
		o, start := &origin{granted: true}, r.HTTPS
		if i == 0 {
			start = r.HTTP
		}
		o.Server = start(fmt.Sprintf("origin%d.test", i), func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, o.judge(r)) })
		o.rule, s.origins = fmt.Sprintf(rule, o.URL), append(s.origins, o)
	}
	s.daemon.Store(r.Serve())
	r.Apply(s.policy(), s.newEdition(0).manifest, s.newEdition(1).manifest)
	return s
}

// run makes operations, under traffic.
func (s *soak) run(count int, kills bool) {
	ctx, stop := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	for range callers {
		traffic.Go(func() { s.call(ctx, kills) })
	}
	for i := range count {
		s.perform(s.draw(), kills && i%killEvery == killEvery-1)
		s.step++
	}
}

func (s *soak) perform(op operation, kill bool) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	s.tally[op.kind]++
	s.history = append(s.history, fmt.Sprintf("%4d %s %s (with a kill: %t)", s.step, op.kind, op.object, kill))
	var err error
	if kill {
		err = s.interrupt(ctx, op)
	} else {
		began := time.Now()
		err = op.do(ctx, false)
		s.took[op.kind] = time.Since(began)
	}
	if err == nil {
		err = op.check()
	}
	require.NoError(s.t, err, "operation %d, %s %s (with a kill: %t)", s.step, op.kind, op.object, kill)
	require.False(s.t, s.t.Failed(), "the model was contradicted by operation %d, %s %s", s.step, op.kind, op.object)
}

// complete makes an operation that is part of another, or of a check.
func (s *soak) complete(op operation) {
	require.NoError(s.t, op.do(s.t.Context(), false), "%s %s", op.kind, op.object)
	require.NoError(s.t, op.check(), "%s %s", op.kind, op.object)
}

// interrupt ends the daemon during an operation, or just after. What was acknowledged is not sent again.
func (s *soak) interrupt(ctx context.Context, op operation) error {
	d, signal := s.daemon.Load(), syscall.SIGKILL
	// One in four, and not by chance, so that even a short soak has both signals.
	if s.step/killEvery%4 == 3 {
		signal = syscall.SIGTERM
	}
	// Work goes on after the acknowledgement, so the kill may come a little later than that.
	delay := time.Duration(s.random.Float64() * 1.25 * float64(cmp.Or(s.took[op.kind], killWithin)))
	time.AfterFunc(delay, func() { _ = d.Cmd.Process.Signal(signal) }) // Wait notices a daemon that lives on.
	// A command's client would wait for the next daemon, which starts only after it has returned.
	whileUp, cancel := context.WithCancel(ctx)
	go func() {
		<-d.Exited()
		cancel()
	}()
	err := op.do(whileUp, false)
	d.Wait()
	s.tally["daemon "+signal.String()]++
	s.api.Close()
	s.daemon.Store(s.r.Serve())
	if err == nil {
		return nil
	}
	s.tally["interrupted"]++
	return op.do(ctx, true)
}

// call is one caller's traffic. It leaves suspended actors to sleep, but races with their suspends.
func (s *soak) call(ctx context.Context, kills bool) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		actors := *s.actors.Load()
		if len(actors) == 0 {
			continue
		}
		if a := actors[rand.IntN(len(actors))]; a.awake.Load() {
			_, _, err := s.fetch(a, s.origins[rand.IntN(len(s.origins))])
			// The model judges the answers that come. On a slow machine a suspend may cut a request, as it says it will.
			if err = errors.Join(err, s.countIfAwake(a)); err != nil && !kills && a.awake.Load() && slices.Contains(*s.actors.Load(), a) {
				s.t.Log("with no kill or delete to blame:", err)
			}
		}
	}
}

// count increments an actor's counter, and fails the test if the model rules the answer out.
func (s *soak) count(a *actor) error {
	a.asking.Lock()
	defer a.asking.Unlock()
	return s.increment(a)
}

func (s *soak) countIfAwake(a *actor) error {
	a.asking.Lock()
	defer a.asking.Unlock()
	if !a.awake.Load() {
		return nil
	}
	return s.increment(a)
}

// increment needs the actor's lock.
func (s *soak) increment(a *actor) error {
	a.memory.sent++
	status, body, err := s.daemon.Load().Send(a.name, "/count")
	var state rig.State
	if err != nil || status != http.StatusOK || json.Unmarshal([]byte(body), &state) != nil {
		s.unanswered.Add(1)
		return fmt.Errorf("%s did not count: %d %s %w", a.name, status, body, err)
	}
	s.answered.Add(1)
	assert.NoError(s.t, a.judge(state, &s.tokens))
	return nil
}

// fetch has an actor try an origin, which judges the request if it arrives.
func (s *soak) fetch(a *actor, o *origin) (allowed bool, answer string, err error) {
	status, body, err := s.daemon.Load().Send(a.name, "/fetch?url="+url.QueryEscape(o.target()))
	switch {
	case err == nil && status == http.StatusOK:
		s.allowed.Add(1)
		return true, body, nil
	case err == nil && status == http.StatusBadGateway:
		s.refused.Add(1)
		return false, body, nil
	}
	return false, body, fmt.Errorf("%s did not fetch: %d %s %w", a.name, status, body, err)
}
