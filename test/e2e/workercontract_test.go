package e2e_test

import (
	"encoding/json"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/workercontract"
)

// A pool's worker has no operator beside it, so the suite is its only control plane.
func TestTheRealWorkerKeepsTheWorkerContract(t *testing.T) {
	pool := newWorkerPool(t)
	w := pool.start("--max-actors", strconv.Itoa(workercontract.MaxActors))
	origin := w.HTTPS("skills.test", rig.Text("juggling"))
	workercontract.Run(t, workercontract.Subject{
		Client: w.WorkerClient, Image: pool.image, Origin: origin.URL,
		Container: func(workload workercontract.Workload) *workerv1.Container {
			var args []string
			for flag, set := range map[string]bool{
				"-port=-1": workload.Exit, "-fetch=" + origin.URL: workload.Fetch, "-refetch": workload.Refetch, "-retry": workload.Retry,
			} {
				if set {
					args = append(args, flag)
				}
			}
			return &workerv1.Container{
				Name: "app", Image: pool.image, Command: []string{"/workload"}, Args: args,
				Readyz: workercontract.Probe("/readyz"), AfterRestore: workercontract.Probe("/restored"),
			}
		},
		Count: func(body string) int {
			var state rig.State
			assert.NoError(t, json.Unmarshal([]byte(body), &state), body)
			return state.Count
		},
		Drain: func() { assert.NoError(t, w.process.Process.Signal(syscall.SIGTERM)) },
	})
}
