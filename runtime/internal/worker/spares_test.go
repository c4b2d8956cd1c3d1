package worker

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// It lowers a limit of the whole process, so it is not parallel.
func TestNothingIsMadeAheadOfTimeForAWhileAfterAShortage(t *testing.T) {
	w := &Worker{}
	assert.Equal(t, math.MaxInt, w.room())

	var files unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptorsEach - 1, Max: files.Max}))
	refusal := w.checkRoom()
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &files))
	require.ErrorContains(t, refusal, "limit of 16 open files")

	assert.Zero(t, w.room())
	assert.NoError(t, w.checkRoom(), "an actor is taken all the same")
	w.lastShortage = w.lastShortage.Add(-shortageMemory)
	assert.Equal(t, math.MaxInt, w.room())
}
