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

// timedEnter enters, and returns how long that took.
func timedEnter(t *testing.T, gate startSemaphore) (waited time.Duration, leave func()) {
	began := time.Now()
	leave, err := gate.enter(t.Context())
	require.NoError(t, err)
	return time.Since(began), leave
}

func TestASlotIsFreedWhenItIsLeftOrRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(startSemaphore, 1)
		_, leaveFirst := timedEnter(t, gate)
		time.AfterFunc(longestHold/10, leaveFirst)
		waited, leaveHung := timedEnter(t, gate)
		assert.Equal(t, longestHold/10, waited)

		waited, leaveLast := timedEnter(t, gate)
		assert.Equal(t, longestHold, waited, "a start that hangs gives up its slot")
		leaveFirst()
		leaveHung()
		assert.Len(t, gate, 1, "leaving late frees nobody else's slot")
		leaveLast()
		assert.Empty(t, gate)
	})
}

func TestAWaitForASlotIsFreedWithTheCauseOfItsContext(t *testing.T) {
	gate, gone := make(startSemaphore, 1), errors.New("deleted")
	gate <- struct{}{}
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(gone)
	_, err := gate.enter(ctx)
	require.ErrorIs(t, err, gone)
}
