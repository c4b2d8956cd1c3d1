package workers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestOnlyAWorkerOfTheFirstReleaseGetsANameThatMayBePlain(t *testing.T) {
	old, current := workerv1.NewWorkerClient(nil), workerv1.NewWorkerClient(nil)
	s := &Set{
		workers:    map[types.UID]*worker{"old": {Worker: Worker{WritesPlain: true, Client: old}}, "current": {Worker: Worker{Client: current}}},
		placements: map[string]Placement{"a1": {WorkerUID: "old"}, "a2": {WorkerUID: "current"}},
	}
	for _, name := range []string{s.NewSnapshot("a1"), s.NewSnapshotOn(old)} {
		assert.Regexp(t, `^state-[0-9a-f-]{36}$`, name)
	}
	for _, name := range []string{s.NewSnapshot("a2"), s.NewSnapshot("unplaced"), s.NewSnapshotOn(current)} {
		assert.Regexp(t, `^state-[0-9a-f-]{36}\.e1$`, name)
	}
}
