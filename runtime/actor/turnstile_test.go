package actor

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// waitForTurn enters, and returns how long that took.
func waitForTurn(t *testing.T, gate turnstile) (waited time.Duration, leave func()) {
	began := time.Now()
	leave, err := gate.enter(t.Context())
	require.NoError(t, err)
	return time.Since(began), leave
}

func TestATurnEndsWhenItIsLeftOrRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(turnstile, 1)
		_, leaveFirst := waitForTurn(t, gate)
		time.AfterFunc(longestTurn/10, leaveFirst)
		waited, leaveHung := waitForTurn(t, gate)
		assert.Equal(t, longestTurn/10, waited)

		waited, leaveLast := waitForTurn(t, gate)
		assert.Equal(t, longestTurn, waited, "a start that hangs gives up its turn")
		leaveFirst()
		leaveHung()
		assert.Len(t, gate, 1, "leaving late frees nobody else's turn")
		leaveLast()
		assert.Empty(t, gate)
	})
}

func TestAWaitForATurnEndsWithTheCauseOfItsContext(t *testing.T) {
	gate, gone := make(turnstile, 1), errors.New("deleted")
	gate <- struct{}{}
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(gone)
	_, err := gate.enter(ctx)
	require.ErrorIs(t, err, gone)
}
