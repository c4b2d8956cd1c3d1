package pki

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAPoolsWorkerGetsTheSnapshotKeysAndOnlyAtItsStart(t *testing.T) {
	for token, allowed := range map[string]bool{"pool": true, "worker": false, "router": false, "model-gateway": false} {
		config, _ := operator(t, newCA(t), Operator, token)
		unasked, err := Enroll(t.Context(), config)
		require.NoError(t, err)
		assert.Empty(t, unasked.SnapshotKeys)

		config.NeedsSnapshotKeys = true
		e := &enrolment{EnrollConfig: config, Credentials: &Credentials{}}
		if err := e.enroll(t.Context()); !allowed {
			require.ErrorContains(t, err, "only a pool's worker", token)
			continue
		}
		require.Len(t, e.SnapshotKeys, 1)
		e.SnapshotKeys = nil
		require.NoError(t, e.enroll(t.Context()))
		assert.Empty(t, e.SnapshotKeys, "a renewal must not depend on the keys")
	}
}
