package worker

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// usageInterval is how often a running actor's status gets its usage, and so how much of that the loss of a worker loses.
const usageInterval = 5 * time.Minute

func usageOf(a *actor.Actor) *workerv1.Usage {
	used := a.Usage()
	return &workerv1.Usage{Cpu: durationpb.New(used.CPU), Running: durationpb.New(used.Running), WorkspaceBytes: used.WorkspaceBytes}
}

// ListUsage implements workerv1.WorkerServer.
func (w *Worker) ListUsage(context.Context, *workerv1.ListUsageRequest) (*workerv1.ListUsageResponse, error) {
	w.mu.Lock()
	entries := slices.Collect(maps.Values(w.entries))
	w.mu.Unlock()
	response := &workerv1.ListUsageResponse{Actors: map[string]*workerv1.Usage{}}
	for _, e := range entries {
		response.Actors[e.id] = usageOf(e.actor)
	}
	return response, nil
}
