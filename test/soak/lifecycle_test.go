package soak_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// use checks the edition, the memory and the files of an actor that should be running, and gives it traffic.
func (s *soak) use(a *actor) error {
	if actors := *s.actors.Load(); !slices.Contains(actors, a) {
		s.actors.Store(new(append(slices.Clone(actors), a)))
	}
	a.awake.Store(true)
	if err := s.count(a); err != nil {
		return err
	}
	assert.Equal(s.t, a.saved.edition.name, s.editionOf(a).name, "the revision of %s", a.name)
	listing, err := s.ask(a, "/list?dir="+workDir)
	if err == nil {
		s.compareFiles(a, listing)
	}
	return err
}

func (s *soak) compareFiles(a *actor, listing string) {
	assert.Equal(s.t, a.files.over(a.saved.edition.image).listing(), listing, "the files of %s", a.name)
}

// ask makes a request that must succeed.
func (s *soak) ask(a *actor, path string) (string, error) {
	status, body, err := s.daemon.Load().Send(a.name, path)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s answers %s with %d %s", a.name, path, status, body)
	}
	return body, err
}

func (s *soak) get(ctx context.Context, a *actor) (*v1alpha1.Actor, error) {
	obj, err := s.api.Get(ctx, v1alpha1.KindActor, namespace, a.name)
	stored, _ := obj.(*v1alpha1.Actor)
	return stored, err
}

// stored is get for when no kill is due.
func (s *soak) stored(a *actor) *v1alpha1.Actor {
	stored, err := s.get(s.t.Context(), a)
	require.NoError(s.t, err)
	return stored
}

func (s *soak) awaitReady(ctx context.Context, kind v1alpha1.Kind, name string) error {
	ready, err := control.ParseGoal(v1alpha1.ConditionReady)
	require.NoError(s.t, err)
	return s.api.Wait(ctx, kind, namespace, name, ready, rig.Patience)
}

func (s *soak) create() operation {
	return s.createOf(templates[s.details.IntN(len(templates))])
}

func (s *soak) createOf(template string) operation {
	a := &actor{name: s.newName("a")}
	return operation{"create", a.name, s.createFrom(a, v1alpha1.KindSandboxTemplate, template), func() error {
		a.startFrom(s.editionOf(a).golden)
		return s.use(a)
	}}
}

func (s *soak) createFrom(a *actor, kind v1alpha1.Kind, name string) func(context.Context, bool) error {
	return func(ctx context.Context, again bool) error {
		_, err := s.api.Create(ctx, &servicev1.CreateActorRequest{Namespace: namespace, Name: a.name, SourceKind: string(kind), SourceName: name})
		if again && failure.Is(err, codes.AlreadyExists) {
			return s.awaitReady(ctx, v1alpha1.KindActor, a.name)
		}
		return err
	}
}

func (s *soak) fork(parent *actor) operation {
	child, copied := &actor{name: s.newName("a")}, parent.beginCopy()
	return operation{inPhase("fork", parent), parent.name + " " + child.name, func(ctx context.Context, again bool) error {
		_, err := s.api.Fork(ctx, namespace, parent.name, child.name, nil)
		if again && failure.Is(err, codes.AlreadyExists) {
			_, err = s.api.Resume(ctx, namespace, child.name)
		}
		return err
	}, func() error {
		child.startFrom(copied())
		return s.use(child)
	}}
}

// inPhase has the tally count an operation on a failed actor by itself.
func inPhase(kind string, a *actor) string {
	if a.failed {
		return kind + " (failed)"
	}
	return kind
}

func (s *soak) suspend(a *actor) operation {
	taken := a.beginSnapshot()
	return operation{"suspend", a.name, func(ctx context.Context, _ bool) error {
		_, _, err := s.api.Suspend(ctx, namespace, a.name)
		return err
	}, func() error {
		a.awake.Store(false)
		a.saved = taken()
		return nil
	}}
}

func (s *soak) wake(a *actor) operation {
	return operation{"wake", a.name, func(context.Context, bool) error { return s.count(a) }, func() error { return s.use(a) }}
}

// resume gives a failed actor the memory of its last snapshot if it has changed no file since, and otherwise keeps that
// memory in a checkpoint.
func (s *soak) resume(a *actor) operation {
	last := s.stored(a).Status.Snapshot
	return operation{inPhase("resume", a), a.name, func(ctx context.Context, _ bool) error {
		_, err := s.api.Resume(ctx, namespace, a.name)
		return err
	}, func() error {
		switch {
		case !a.failed:
		case a.leftBehind().hasMemory():
			s.tally["memory restored after a failure"]++
			a.startFrom(a.saved)
		default:
			s.requireKept(a, last)
			a.boot()
		}
		return s.use(a)
	}}
}

func (s *soak) remove(a *actor) operation {
	s.actors.Store(new(slices.DeleteFunc(slices.Clone(*s.actors.Load()), func(other *actor) bool { return other == a })))
	s.checkpoints = slices.DeleteFunc(s.checkpoints, func(c *checkpoint) bool { return c.keptFor == a })
	return operation{inPhase("delete", a), a.name, s.deletion(v1alpha1.KindActor, a.name), func() error { return nil }}
}

func (s *soak) deletion(kind v1alpha1.Kind, name string) func(context.Context, bool) error {
	return func(ctx context.Context, again bool) error {
		_, err := s.api.Delete(ctx, &servicev1.DeleteRequest{Ref: control.Ref(kind, namespace, name), Wait: true})
		if !again || !control.IsNotFound(err) {
			return err
		}
		return nil
	}
}
