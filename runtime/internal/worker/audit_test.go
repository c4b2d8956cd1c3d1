package worker_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAPodsAuditLogCoversAllOfItsSandboxesAfterItsEnd(t *testing.T) {
	n := startNodeWorker(t)
	sandboxes := []string{"s1", "s2"}
	for _, id := range sandboxes {
		shim := n.attach(id)
		n.awaitPhase(workerv1.ActorStatus_STARTING)
		_, err := n.ApplyPolicy(t.Context(), &workerv1.ApplyPolicyRequest{Id: id, Policy: &workerv1.Policy{Version: 1}})
		require.NoError(t, err)
		_, err = n.ask(id + ".test").ReadMsg()
		require.NoError(t, err)
		require.NoError(t, shim.Close())
		n.awaitPhase(workerv1.ActorStatus_GONE)
	}
	records, err := n.Egress(t.Context(), &workerv1.EgressRequest{Id: "team/app"})
	require.NoError(t, err)
	for _, id := range sandboxes {
		record, err := records.Recv()
		require.NoError(t, err)
		assert.Contains(t, string(record.GetJson()), `"host":"`+id+`.test"`)
	}
	_, err = records.Recv()
	assert.ErrorIs(t, err, io.EOF)
}
