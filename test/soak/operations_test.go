package soak_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/manifest"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const (
	namespace = "default"
	maxActors = 6
)

// operation is one step. It depends on the seed alone, and never on how an earlier one went.
type operation struct {
	kind, object string
	// do is repeated after a kill, when it may find itself done already.
	do func(ctx context.Context, again bool) error
	// check follows once do has been acknowledged.
	check func() error
}

// kinds is a deck that is shuffled and dealt again and again, so that even a short soak has every kind.
var kinds = []string{"create", "create", "suspend", "suspend", "suspend", "resume", "wake", "fork", "delete", "delete", "policy", "policy", "policy", "template"}

func (s *soak) draw() operation {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(kinds)
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	kind, actors := s.deck[0], *s.actors.Load()
	if len(actors) < 2 {
		return s.create()
	}
	s.deck = s.deck[1:]
	a := actors[s.random.IntN(len(actors))]
	if asleep := slices.IndexFunc(actors, func(a *actor) bool { return !a.awake.Load() }); asleep >= 0 && (kind == "resume" || kind == "wake") {
		a = actors[asleep]
	}
	switch {
	case kind == "delete" || len(actors) == maxActors && (kind == "create" || kind == "fork"):
		return s.remove(a)
	case kind == "create":
		return s.create()
	case kind == "fork":
		return s.fork(a)
	case kind == "suspend":
		return operation{kind, a.name, func(ctx context.Context, _ bool) error {
			_, _, err := s.api.Suspend(ctx, namespace, a.name)
			return err
		}, func() error {
			a.awake.Store(false)
			return nil
		}}
	case kind == "resume":
		return operation{kind, a.name, func(ctx context.Context, _ bool) error { return s.resume(ctx, a) }, s.use(a)}
	case kind == "wake":
		return operation{kind, a.name, func(context.Context, bool) error { return s.count(a) }, s.use(a)}
	case kind == "policy":
		return s.toggle(s.origins[s.random.IntN(len(s.origins))], a)
	}
	return s.edit(s.random.IntN(len(templates)))
}

// use returns the check of an actor that should be running.
func (s *soak) use(a *actor) func() error {
	return func() error {
		if actors := *s.actors.Load(); !slices.Contains(actors, a) {
			s.actors.Store(new(append(slices.Clone(actors), a)))
		}
		a.awake.Store(true)
		return s.count(a)
	}
}

func (s *soak) newActor() *actor {
	s.serial++
	return &actor{name: fmt.Sprint("a", s.serial)}
}

func (s *soak) create() operation {
	a, template := s.newActor(), templates[s.random.IntN(len(templates))]
	return operation{"create", a.name, func(ctx context.Context, again bool) error {
		_, err := s.api.Create(ctx, &servicev1.CreateActorRequest{
			Namespace: namespace, Name: a.name, SourceKind: string(v1alpha1.KindSandboxTemplate), SourceName: template,
		})
		if again && failure.Is(err, codes.AlreadyExists) {
			return nil
		}
		return err
	}, s.use(a)}
}

func (s *soak) fork(parent *actor) operation {
	child := s.newActor()
	parent.asking.Lock()
	child.boot = parent.boot
	child.acknowledged.Store(parent.acknowledged.Load())
	parent.asking.Unlock()
	return operation{"fork", parent.name + " " + child.name, func(ctx context.Context, again bool) error {
		_, err := s.api.Fork(ctx, namespace, parent.name, child.name, nil)
		if again && failure.Is(err, codes.AlreadyExists) {
			return s.resume(ctx, child)
		}
		return err
	}, func() error {
		child.sent.Store(parent.sent.Load())
		return s.use(child)()
	}}
}

func (s *soak) remove(a *actor) operation {
	s.actors.Store(new(slices.DeleteFunc(slices.Clone(*s.actors.Load()), func(other *actor) bool { return other == a })))
	return operation{"delete", a.name, func(ctx context.Context, again bool) error {
		_, err := s.api.Delete(ctx, &servicev1.DeleteRequest{Ref: control.Ref(v1alpha1.KindActor, namespace, a.name), Wait: true})
		if !again || !control.IsNotFound(err) {
			return err
		}
		return nil
	}, func() error { return nil }}
}

// toggle grants or revokes an origin, and then has a witness, which may be suspended, try it.
func (s *soak) toggle(o *origin, witness *actor) operation {
	kind := "revoke"
	if o.granted = !o.granted; o.granted {
		kind = "grant"
		o.era.Add(1)
	}
	return operation{kind, o.URL, func(ctx context.Context, _ bool) error { return s.apply(ctx, s.policy()) }, func() error {
		if !o.granted {
			o.era.Add(1)
		}
		witness.awake.Store(true)
		allowed, err := s.fetch(witness, o)
		if err == nil && allowed != o.granted {
			err = fmt.Errorf("%s is allowed: %t", witness.name, allowed)
		}
		return err
	}}
}

func (s *soak) policy() string {
	rules := []string{"https://unused.test"}
	for _, o := range s.origins {
		if o.granted {
			rules = append(rules, o.rule)
		}
	}
	return rig.Policy("origins", rules...)
}

// templates have as many spares as their index.
var templates = []string{"plain", "spared"}

func (s *soak) template(index int) string {
	s.serial++
	return rig.Template(templates[index], fmt.Sprint("edition-", s.serial), fmt.Sprint("spares: ", index), "egressPolicyRefs: [{name: origins}]")
}

// edit makes a new revision, whose golden build goes on beside the operations that follow.
func (s *soak) edit(index int) operation {
	document := s.template(index)
	return operation{"template", templates[index], func(ctx context.Context, _ bool) error { return s.apply(ctx, document) }, func() error { return nil }}
}

func (s *soak) apply(ctx context.Context, documents ...string) error {
	read, err := manifest.Read([]string{"-"}, strings.NewReader(rig.Manifest(documents...)), namespace)
	if err != nil {
		return err
	}
	var objects []v1alpha1.Object
	for _, document := range read {
		objects = append(objects, document.Object)
	}
	_, err = s.api.Apply(ctx, objects, control.ApplyOptions{Wait: true})
	return err
}

func (s *soak) resume(ctx context.Context, a *actor) error {
	_, err := s.api.Resume(ctx, namespace, a.name)
	return err
}
