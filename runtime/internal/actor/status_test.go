package actor

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var phases = []phase{phaseNew, phaseStarting, phaseAdopting, phaseRunning, phaseCheckpointing, phaseEnded, phaseDetached, phaseKept}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func TestEachMoveOfTheTableCanBeReachedAndNoOther(t *testing.T) {
	var made []move
	// Each path leads from phaseNew to a phase that no earlier one has reached.
	paths, reached := [][]phase{nil}, []phase{phaseNew}
	for i := 0; i < len(paths); i++ {
		for _, to := range phases {
			s, outcome := newStatus(), &Failure{}
			for _, step := range paths[i] {
				require.True(t, s.move(step, nil))
			}
			before := s
			if !s.move(to, outcome) {
				assert.Equal(t, before, s, "a refused move to %s changes nothing", to)
				continue
			}
			made = append(made, move{before.phase, to})
			final := to == phaseEnded || to == phaseDetached || to == phaseKept
			assert.Equal(t, final, isClosed(s.done), to)
			assert.Equal(t, final, s.outcome == outcome, to)
			if !slices.Contains(reached, to) {
				paths, reached = append(paths, append(slices.Clone(paths[i]), to)), append(reached, to)
			}
		}
	}
	assert.ElementsMatch(t, moves, made)
	assert.ElementsMatch(t, phases, reached)
}

func TestAnActorRefusesWhatItsPhaseDoesNotAllow(t *testing.T) {
	host := &Host{Dir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)}
	require.NoError(t, host.Open())
	defer host.Close()
	for _, in := range phases {
		a := host.NewActor(Options{})
		a.status.phase = in
		if in != phaseRunning {
			_, err := a.Checkpoint(t.Context(), "s1", CheckpointOptions{})
			require.ErrorIs(t, err, ErrNotRunning, in)
			_, known := a.Limits()
			assert.False(t, known, in)
		}
		if in.final() {
			require.ErrorIs(t, a.Run(t.Context(), Workload{}), ErrTerminated, in)
			require.NoError(t, a.Terminate())
			assert.Equal(t, in, a.status.phase)
			continue
		}
		if in != phaseNew {
			require.ErrorContains(t, a.Run(t.Context(), Workload{}), "started before", in)
		}
		// A teardown that could not move would leave Done open for ever.
		require.NoError(t, a.Terminate())
		assert.True(t, isClosed(a.Done()), in)
	}

	a := host.NewActor(Options{})
	err := a.Run(t.Context(), Workload{})
	assert.Equal(t, phaseEnded, a.status.phase)
	assert.Same(t, a.Outcome(), err, "a failed start is the outcome")
}
