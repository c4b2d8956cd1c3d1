package e2e_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/e2bsdk"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// It is not parallel, since it takes the whole machine.
func TestTwoHundredSDKClientsLeaveNothing(t *testing.T) {
	const clients = 200
	r := rig.New(t)
	d := r.Serve("--api", "127.0.0.1:0")
	r.Apply(rig.E2BTemplate(t))
	r.Await("sandboxtemplate/base", "Ready")
	key := strings.TrimSpace(r.Must("key", "create", "app", "--max-actors", fmt.Sprint(clients)))
	r.Eventually("the spare is ready", func() bool { return d.Stock() == rig.StockOfOneSpare })
	goroutines := d.Metric("go_goroutines")

	output := e2bsdk.Client{URL: d.API, Key: key, Env: []string{fmt.Sprint("CLIENTS=", clients)}}.Run(t, "testdata/e2b/load.mjs")
	t.Log(output)
	var outcome struct {
		Done     int
		Failures []string
	}
	require.NoError(t, json.Unmarshal([]byte(output), &outcome))
	require.Empty(t, outcome.Failures)
	require.Equal(t, clients, outcome.Done)

	assert.Empty(t, r.Must("get", "actors", "-o", "name"))
	r.AwaitNoOrphans(d)
	r.Eventually("the workspaces are gone", func() bool { return len(r.Workspaces()) == 0 })
	r.Eventually("no client has left a goroutine", func() bool {
		const ofAnEmptySandbox = 3 // The burst has left more of those.
		return d.Metric("go_goroutines") < goroutines+float64(clients/4+ofAnEmptySandbox*d.Stock().EmptySandboxes)
	})
}
