package undo_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/undo"
)

func TestRunGoesPastFailuresInReverseAndRetriesThem(t *testing.T) {
	var (
		stack undo.Stack
		ran   []string
		busy  = errors.New("busy")
	)
	stack.Push(func() error { ran = append(ran, "a"); return nil })
	stack.Push(func() error { ran = append(ran, "b"); return busy })
	stack.Push(func() error { ran = append(ran, "c"); return nil })

	require.ErrorIs(t, stack.Run(), busy)
	busy = nil
	require.NoError(t, stack.Run())
	require.NoError(t, stack.Run())
	assert.Equal(t, []string{"c", "b", "a", "b"}, ran)
}
