package standin

import (
	"context"
	"maps"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// KeepSpares implements workerv1.WorkerServer. It only notes what was asked for.
func (w *Worker) KeepSpares(_ context.Context, req *workerv1.KeepSparesRequest) (*workerv1.KeepSparesResponse, error) {
	asked := map[string]uint32{}
	for _, spares := range req.GetSpares() {
		asked[spares.GetSnapshot()] = spares.GetCount()
	}
	w.locked(func() { w.spares = asked })
	return &workerv1.KeepSparesResponse{}, nil
}

// Spares returns the counts that were last asked for, by snapshot.
func (w *Worker) Spares() (asked map[string]uint32) {
	w.locked(func() { asked = maps.Clone(w.spares) })
	return asked
}
