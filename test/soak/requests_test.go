package soak_test

import (
	"context"
	"errors"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

// request returns the do of a restart, an upgrade or a revert, which must have an outcome. A request that was stored before
// a kill is not sent again, since the next daemon has to finish it.
func (s *soak) request(a *actor, outcome v1alpha1.RequestPhase, send func(context.Context) (*v1alpha1.Actor, error)) func(context.Context, bool) error {
	a.pause()
	serial := int64(1)
	if last := s.stored(a).Status.LastRequest; last != nil {
		serial += last.Serial
	}
	isStored := func(ctx context.Context) bool {
		stored, err := s.get(ctx, a)
		return err == nil && stored.Spec.Request != nil && stored.Spec.Request.Serial == serial
	}
	return func(ctx context.Context, again bool) error {
		if !again || !isStored(ctx) {
			switch _, err := send(ctx); {
			case err == nil && outcome == v1alpha1.RequestFailed:
				assert.Fail(s.t, "the request of "+a.name+" should have failed")
			case err != nil && (outcome == v1alpha1.RequestSucceeded || !isStored(ctx)):
				return err
			}
		}
		stored, err := s.await(ctx, a, func(stored *v1alpha1.Actor) bool {
			last := stored.Status.LastRequest
			return last != nil && last.Serial == serial && !last.UnderWay()
		})
		if err == nil && !stored.Status.LastRequest.In(outcome) {
			err = errors.New("the request has the wrong outcome: " + stored.Status.LastRequest.Message)
		}
		return err
	}
}

func (s *soak) restart(a *actor) operation {
	do := s.request(a, v1alpha1.RequestSucceeded, func(ctx context.Context) (*v1alpha1.Actor, error) {
		return s.api.Restart(ctx, namespace, a.name, false)
	})
	return operation{inPhase("restart", a), a.name, do, func() error {
		a.boot()
		return s.use(a)
	}}
}

// revert draws among the actor's last snapshot and the checkpoints of its template, whichever actor they are of.
func (s *soak) revert(a *actor) operation {
	// After an upgrade, the last snapshot is still that of the edition before.
	last := &checkpoint{savedState: savedState{snapshot: a.saved.snapshot, edition: a.saved.takenOn}}
	choices := slices.DeleteFunc(append([]*checkpoint{last}, s.checkpoints...), func(c *checkpoint) bool {
		return c.edition.template != a.saved.edition.template
	})
	c := choices[s.details.IntN(len(choices))]
	do := s.request(a, v1alpha1.RequestSucceeded, func(ctx context.Context) (*v1alpha1.Actor, error) {
		return s.api.Revert(ctx, namespace, a.name, c.name)
	})
	return operation{inPhase("revert", a), a.name + " " + c.name, do, func() error {
		a.startFrom(c.savedState)
		return s.use(a)
	}}
}

// upgrade usually makes an edition if the actor has the newest, and always if that cannot boot on its files.
func (s *soak) upgrade(a *actor) operation {
	from := a.saved.edition
	to := s.newest[from.template]
	if _, refused := a.files[refusal+to.name]; refused || to == from && s.details.IntN(4) > 0 {
		to = s.applyEdition(from.template)
	}
	before, last := a.beginCopy(), s.stored(a).Status.Snapshot
	return operation{inPhase("upgrade", a), a.name + " " + to.name, s.requestUpgrade(a, v1alpha1.RequestSucceeded), func() error {
		assert.Equal(s.t, a.files.conflicts(from.image, to.image), s.stored(a).Status.LastRequest.Conflicts, "the conflicts of %s", a.name)
		state := before()
		if !state.hasMemory() {
			s.requireKept(a, last)
		}
		switch {
		case !state.isGolden():
			a.startFrom(savedState{snapshot: state.snapshot, edition: to, upgraded: true})
		case to == from:
			a.boot()
		default:
			// It had failed with nothing of its own, and is as good as new.
			a.startFrom(to.golden)
		}
		return s.use(a)
	}}
}

// failUpgrade upgrades an actor to an edition that builds, but cannot boot on the actor's files. It must then be as it was.
func (s *soak) failUpgrade(a *actor) operation {
	to := s.applyEdition(a.saved.edition.template)
	s.complete(s.change(a, filetree.Change{Action: filetree.Write, Path: refusal + to.name, Seed: s.details.Uint64(), Size: 1}))
	before, last := a.beginCopy(), s.stored(a).Status.Snapshot
	return operation{inPhase("failed upgrade", a), a.name + " " + to.name, s.requestUpgrade(a, v1alpha1.RequestFailed), func() error {
		if a.failed {
			s.requireKept(a, last)
		}
		if a.saved = before(); !a.failed {
			return s.use(a)
		}
		assert.Equal(s.t, v1alpha1.ActorFailed, s.stored(a).Status.Phase)
		return nil
	}}
}

// applyEdition returns once a new edition is built, so that a kill falls in the upgrade and not in its wait for that.
func (s *soak) applyEdition(template int) *edition {
	e := s.newEdition(template)
	require.NoError(s.t, s.apply(s.t.Context(), e.manifest))
	require.NoError(s.t, s.awaitReady(s.t.Context(), v1alpha1.KindSandboxTemplate, templates[template]))
	return e
}

func (s *soak) requestUpgrade(a *actor, outcome v1alpha1.RequestPhase) func(context.Context, bool) error {
	return s.request(a, outcome, func(ctx context.Context) (*v1alpha1.Actor, error) {
		return s.api.Restart(ctx, namespace, a.name, true)
	})
}
