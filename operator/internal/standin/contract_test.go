package standin_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/workercontract"
)

func TestTheStandInKeepsTheWorkerContract(t *testing.T) {
	const image, origin = "example.com/app:1", "https://skills.test"
	w := standin.New(t)
	w.Announce(&workerv1.WorkerInfo{MaxActors: workercontract.MaxActors})
	workercontract.Run(t, workercontract.Subject{
		Client: w.Client, Image: image, Origin: origin,
		Container: func(workload workercontract.Workload) *workerv1.Container {
			env := []string{"CLOSED_PORT=" + strconv.Itoa(workercontract.ClosedPort)}
			for variable, set := range map[string]bool{
				"EXIT=1": workload.Exit, "FETCH=" + origin: workload.Fetch, "RESTORE_FETCH=" + origin: workload.Refetch, "ON_DENIAL=retry": workload.Retry,
			} {
				if set {
					env = append(env, variable)
				}
			}
			return &workerv1.Container{Name: "app", Image: image, Env: env, Readyz: workercontract.Probe("/readyz")}
		},
		Count: func(body string) int {
			count, _ := strconv.Atoi(body[strings.LastIndex(body, " ")+1:])
			return count
		},
		Exit:            w.Crash,
		PassIdleTimeout: func(id string) { w.SetIdle(id, true) },
		Drain:           func() { w.Announce(&workerv1.WorkerInfo{Draining: true}) },
	})
}
