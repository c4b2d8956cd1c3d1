package standin

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// DeleteSnapshot is a point whose subject is the snapshot.
const DeleteSnapshot = "DeleteSnapshot"

// List implements workerv1.WorkerServer.
func (w *Worker) List(context.Context, *workerv1.ListRequest) (*workerv1.ListResponse, error) {
	return &workerv1.ListResponse{Snapshots: w.Snapshots(), Actors: w.Records(), LocalSnapshots: w.localSnapshots(), Unsaved: w.Unsaved()}, nil
}

// DeleteSnapshot implements workerv1.WorkerServer.
func (w *Worker) DeleteSnapshot(ctx context.Context, req *workerv1.DeleteSnapshotRequest) (*workerv1.DeleteSnapshotResponse, error) {
	if err := w.reach(ctx, DeleteSnapshot, req.GetSnapshot()); err != nil {
		return nil, err
	}
	w.locked(func() { delete(w.snapshots, req.GetSnapshot()) })
	return &workerv1.DeleteSnapshotResponse{}, nil
}

// Inspect implements workerv1.WorkerServer.
func (w *Worker) Inspect(_ context.Context, req *workerv1.InspectRequest) (*workerv1.Description, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if sandbox := w.running(req.GetId()); sandbox != nil && sandbox.Workload != nil {
		a := sandbox.Activation
		return &workerv1.Description{
			Owner: a.GetOwner(), Name: a.GetName(), Namespace: a.GetNamespace(), Params: a.GetParams(),
			Base: sandbox.base, Containers: w.describe(sandbox.Workload), Generation: sandbox.workspace.generation,
		}, nil
	}
	if found, ok := w.snapshots[req.GetSnapshot()]; ok {
		return &workerv1.Description{
			Owner: found.owner, Created: timestamppb.New(found.created), Base: found.base, Containers: w.describe(found.workload), Generation: found.generation,
		}, nil
	}
	if found := cmp.Or(w.workspaces[req.GetUnsaved()], w.backups[req.GetUnsaved()]); found != nil {
		return &workerv1.Description{
			Owner: found.owner, Created: timestamppb.New(found.changed), Base: found.base, Containers: w.describe(found.workload), Generation: found.generation,
		}, nil
	}
	return nil, status.Error(codes.NotFound, "no such sandbox or snapshot")
}

// describe needs the lock.
func (w *Worker) describe(workload *workerv1.RunRequest) (containers []*workerv1.Container) {
	for _, c := range workload.GetContainers() {
		described := &workerv1.Container{Name: c.GetName(), Image: w.pin(c.GetImage())}
		if probe := c.GetReadyz(); probe != nil {
			described.Readyz = &workerv1.Probe{Action: probe.GetAction()}
		}
		containers = append(containers, described)
	}
	return containers
}
