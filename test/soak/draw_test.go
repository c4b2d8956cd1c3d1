package soak_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
)

const (
	namespace      = "default"
	maxActors      = 6
	maxCheckpoints = 4
)

// operation is one step. Making one may prepare it, with no kill.
type operation struct {
	kind, object string
	// do is repeated after a kill, when it may find itself done already.
	do func(ctx context.Context, again bool) error
	// check follows once do has been acknowledged. It brings the model up to date, and compares the actor with it.
	check func() error
}

// kinds is a deck that is shuffled and dealt again and again, so that even a short soak has every kind.
var kinds = []string{
	"create", "clone", "fork", "delete", "delete", "suspend", "suspend", "resume", "resume", "wake", "policy", "policy", "template",
	"write", "write", "write", "write", "exit", "out of memory", "kill gVisor", "checkpoint", "revert", "restart", "upgrade", "failed upgrade",
}

func (s *soak) draw() operation {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(kinds)
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	// Timing decides which revision a new actor gets, and so how many details there are to draw.
	s.details = rand.New(rand.NewPCG(s.random.Uint64(), 0))
	kind, actors := s.deck[0], *s.actors.Load()
	if len(actors) < 2 {
		return s.create()
	}
	// prefer returns an actor that suits, if there is one.
	prefer := func(suits func(*actor) bool) *actor {
		from := slices.DeleteFunc(slices.Clone(actors), func(a *actor) bool { return !suits(a) })
		if len(from) == 0 {
			from = actors
		}
		return from[s.details.IntN(len(from))]
	}
	a, alive := prefer(func(*actor) bool { return true }), prefer(func(a *actor) bool { return !a.failed })
	// What these need comes first, and the card stays in the deck.
	switch {
	case alive.failed:
		return s.resume(alive)
	case kind == "clone" && len(s.checkpoints) == 0:
		return s.checkpoint(a)
	case len(actors) == maxActors && slices.Contains([]string{"create", "clone", "fork"}, kind):
		return s.remove(a)
	case len(s.checkpoints) >= maxCheckpoints && kind == "checkpoint":
		return s.removeCheckpoint(s.checkpoints[s.details.IntN(len(s.checkpoints))])
	}
	s.deck = s.deck[1:]
	switch kind {
	case "create":
		return s.create()
	case "clone":
		return s.clone(s.checkpoints[s.details.IntN(len(s.checkpoints))])
	case "fork":
		return s.fork(a)
	case "delete":
		return s.remove(a)
	case "suspend":
		return s.suspend(alive)
	case "resume":
		return s.resume(prefer(func(a *actor) bool { return !a.awake.Load() }))
	case "wake":
		if asleep := prefer(func(a *actor) bool { return !a.awake.Load() && !a.failed }); !asleep.failed {
			alive = asleep
		}
		return s.wake(alive)
	case "policy":
		return s.toggle(s.origins[s.details.IntN(len(s.origins))], alive)
	case "template":
		return s.edit(s.details.IntN(len(templates)))
	case "write":
		return s.write(a)
	case "exit":
		return s.exit(alive)
	case "out of memory":
		return s.exhaustMemory(alive)
	case "kill gVisor":
		return s.killGVisor(alive)
	case "checkpoint":
		return s.checkpoint(a)
	case "revert":
		return s.revert(a)
	case "restart":
		return s.restart(a)
	case "upgrade":
		return s.upgrade(a)
	}
	return s.failUpgrade(a)
}

func (s *soak) newName(prefix string) string {
	s.serial++
	return fmt.Sprint(prefix, s.serial)
}
