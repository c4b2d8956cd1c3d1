package standin

import (
	"context"
	"maps"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// KeepSpares implements workerv1.WorkerServer. A spare is ready as soon as it is asked for.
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

// timing needs the lock. snapshot is "" for a Run.
func (w *Worker) timing(snapshot string) *workerv1.Timing {
	if w.spares[snapshot] > 0 {
		return &workerv1.Timing{HeadStart: "Spare"}
	}
	return &workerv1.Timing{HeadStart: "None"}
}
