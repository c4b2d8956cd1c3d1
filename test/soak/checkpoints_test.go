package soak_test

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// checkpoint also makes the snapshot the actor's last.
func (s *soak) checkpoint(a *actor) operation {
	name, copied, last := s.newName("c"), a.beginCopy(), s.stored(a).Status.Snapshot
	return operation{inPhase("checkpoint", a), a.name + " " + name, func(ctx context.Context, again bool) error {
		_, err := s.api.Checkpoint(ctx, &servicev1.CheckpointActorRequest{Namespace: namespace, Name: a.name, Checkpoint: name})
		if again && failure.Is(err, codes.AlreadyExists) {
			return s.awaitReady(ctx, v1alpha1.KindCheckpoint, name)
		}
		return err
	}, func() error {
		state := copied()
		if !state.hasMemory() {
			s.requireKept(a, last)
		}
		a.saved, s.checkpoints = state, append(s.checkpoints, &checkpoint{name: name, savedState: state})
		if !a.awake.Load() {
			return nil
		}
		return s.use(a)
	}}
}

// requireKept is for an actor that goes on without the memory of its last snapshot, though nobody asked for that. A
// checkpoint must have that snapshot, whose name is given. An automatic one joins the model.
func (s *soak) requireKept(a *actor, snapshot string) {
	if !a.saved.hasMemory() || a.saved.isGolden() {
		return
	}
	stored, err := s.api.List(s.t.Context(), v1alpha1.KindCheckpoint, namespace)
	require.NoError(s.t, err)
	i := slices.IndexFunc(stored, func(obj v1alpha1.Object) bool {
		c := obj.(*v1alpha1.Checkpoint)
		lasts := c.Labels[v1alpha1.AutomaticLabel] == "" || c.Spec.ActorRef.Name == a.name
		return c.Status.Snapshot == snapshot && c.Status.Phase == v1alpha1.CheckpointReady && lasts
	})
	require.GreaterOrEqual(s.t, i, 0, "no checkpoint keeps snapshot %s of %s", snapshot, a.name)
	if name := stored[i].GetName(); !slices.ContainsFunc(s.checkpoints, func(c *checkpoint) bool { return c.name == name }) {
		s.tally["automatic checkpoint"]++
		s.checkpoints = append(s.checkpoints, &checkpoint{name, a.saved, a})
	}
}

func (s *soak) clone(c *checkpoint) operation {
	a := &actor{name: s.newName("a")}
	return operation{"clone", c.name + " " + a.name, s.createFrom(a, v1alpha1.KindCheckpoint, c.name), func() error {
		a.startFrom(c.savedState)
		return s.use(a)
	}}
}

func (s *soak) removeCheckpoint(c *checkpoint) operation {
	s.checkpoints = slices.DeleteFunc(s.checkpoints, func(other *checkpoint) bool { return other == c })
	return operation{"delete checkpoint", c.name, s.deletion(v1alpha1.KindCheckpoint, c.name), func() error { return nil }}
}
