package worker

import (
	"context"
	"math"
	"time"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// KeepSpares implements workerv1.WorkerServer.
func (w *Worker) KeepSpares(_ context.Context, req *workerv1.KeepSparesRequest) (*workerv1.KeepSparesResponse, error) {
	var wants []actor.Want
	for _, spares := range req.GetSpares() {
		if err := snapshot.ValidateName(spares.GetSnapshot()); err != nil {
			return nil, invalid(err)
		}
		wants = append(wants, actor.Want{
			Snapshot: spares.GetSnapshot(), Spares: int(spares.GetCount()),
			Pull: image.PullOptions{Auth: image.Auth{DockerConfigs: spares.GetDockerConfigs(), Confined: spares.GetConfinedImages()}},
		})
	}
	w.host.KeepSpares(wants, w.room)
	return &workerv1.KeepSparesResponse{}, nil
}

// room is how many more actors the worker would take. A spare beyond that could never be claimed.
func (w *Worker) room() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.checkRoom() != nil, time.Since(w.lastShortage) < shortageMemory:
		return 0
	case w.maxActors == 0:
		return math.MaxInt
	}
	return w.maxActors - w.sandboxes()
}
