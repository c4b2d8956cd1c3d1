package worker_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAPodsDamagedRecordsOrBadRequestHoldUpNoPod(t *testing.T) {
	n := startNodeWorker(t)
	log := filepath.Join(filepath.Dir(n.socket), "records", "s1@audit")
	require.NoError(t, os.Mkdir(log, 0o700))
	for _, file := range []string{"state.json", "protected"} {
		require.NoError(t, os.WriteFile(filepath.Join(log, file), []byte(`{"owner":{"na`), 0o600))
	}
	broken, err := net.Dial("unix", n.socket)
	require.NoError(t, err)
	defer broken.Close()
	_, err = broken.Write([]byte("not a request"))
	require.NoError(t, err)

	shim := n.attach("s1")
	n.awaitPhase(workerv1.ActorStatus_STARTING)
	_, err = n.apply(1)
	require.NoError(t, err)
	_, err = shim.Await(t.Context())
	require.NoError(t, err)
	listed, err := n.ListAuditLogs(t.Context(), &workerv1.ListAuditLogsRequest{Owner: &workerv1.Owner{Namespace: "team", Kind: "Pod", Name: "app"}})
	require.NoError(t, err)
	assert.Len(t, listed.GetLogs(), 1)
}
