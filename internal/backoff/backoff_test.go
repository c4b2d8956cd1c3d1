package backoff_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/internal/backoff"
)

func TestTheWaitDoublesUpToItsLimit(t *testing.T) {
	policy := backoff.Policy{First: time.Second, Max: 5 * time.Second}
	for failures, seconds := range map[int]time.Duration{0: 0, 1: 1, 2: 2, 3: 4, 4: 5, math.MaxInt: 5} {
		assert.Equal(t, seconds*time.Second, policy.Delay(failures), "after %d failures", failures)
	}
}

func TestEachKeyWaitsByItsOwnFailures(t *testing.T) {
	waits := backoff.PerKey[string]{Policy: backoff.Policy{First: time.Second, Max: time.Minute}}
	waits.When("a")
	assert.Equal(t, 2*time.Second, waits.When("a"))
	assert.Equal(t, time.Second, waits.When("b"))
	waits.Forget("a")
	assert.Equal(t, time.Second, waits.When("a"))
}

func TestRetryEndsAtSuccessAtAPermanentErrorOrWithItsContext(t *testing.T) {
	policy, broken, tries := backoff.Policy{First: time.Microsecond, Max: time.Millisecond}, errors.New("broken"), 0
	assert.NoError(t, policy.Retry(t.Context(), func() error {
		if tries++; tries < 3 {
			return broken
		}
		return nil
	}))
	assert.Equal(t, 3, tries)
	assert.Equal(t, broken, policy.Retry(t.Context(), func() error { return backoff.Permanent(broken) }))

	ctx, cancel := context.WithCancel(t.Context())
	err := policy.Retry(ctx, func() error { cancel(); return broken })
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, broken)
}
