package worker

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// Inspect implements workerv1.WorkerServer.
func (w *Worker) Inspect(ctx context.Context, req *workerv1.InspectRequest) (*workerv1.Description, error) {
	if id := req.GetId(); id != "" {
		return w.describeActor(id)
	}
	if err := snapshot.ValidateName(cmp.Or(req.GetSnapshot(), req.GetUnsaved())); err != nil {
		return nil, invalid(err)
	}
	var m *snapshot.Manifest
	var err error
	if id := req.GetUnsaved(); id != "" {
		m, err = w.host.Workspaces.Describe(ctx, id)
	} else {
		m, err = w.host.Snapshots.Describe(ctx, req.GetSnapshot())
	}
	switch {
	case errors.Is(err, snapshot.ErrNotFound):
		return nil, rpcError(err, codes.NotFound)
	case snapshot.Unusable(err):
		return nil, rpcError(err, codes.DataLoss)
	case err != nil:
		return nil, rpcError(err, codes.Internal)
	}
	return &workerv1.Description{
		Owner: m.Owner, Created: timestamppb.New(m.Created), Base: snapshot.BaseName(m.Base), Containers: describeContainers(m.Containers),
		Generation: m.Position.Generation, Forgeable: w.host.Snapshots.Forgeable(m),
	}, nil
}

func (w *Worker) describeActor(id string) (*workerv1.Description, error) {
	w.mu.Lock()
	e := w.entries[id]
	running := e != nil && e.status.GetPhase() == workerv1.ActorStatus_RUNNING && e.status.GetPod() == nil
	w.mu.Unlock()
	if !running {
		return nil, status.Errorf(codes.NotFound, "actor %q is not running on this worker", id)
	}
	identity, base, containers := e.actor.Describe()
	return &workerv1.Description{
		Owner: e.actor.Tenancy().Owner, Name: identity.Name, Namespace: identity.Namespace, Params: identity.Params,
		Base: snapshot.BaseName(base), Containers: describeContainers(containers), Generation: e.actor.Files().Generation,
	}, nil
}

func describeContainers(containers []snapshot.Container) (all []*workerv1.Container) {
	for _, c := range containers {
		all = append(all, &workerv1.Container{Name: c.Name, Image: c.Image, Readyz: describeProbe(c.Readyz)})
	}
	return all
}

func describeProbe(p *readyz.Probe) *workerv1.Probe {
	switch {
	case p == nil:
		return nil
	case p.HTTP != nil:
		return &workerv1.Probe{Action: &workerv1.Probe_HttpGet{HttpGet: &workerv1.Probe_HTTPGet{Port: uint32(p.HTTP.Port), Path: p.HTTP.Path}}}
	case p.TCP != nil:
		return &workerv1.Probe{Action: &workerv1.Probe_TcpSocket{TcpSocket: &workerv1.Probe_TCPSocket{Port: uint32(p.TCP.Port)}}}
	}
	return &workerv1.Probe{Action: &workerv1.Probe_Exec_{Exec: &workerv1.Probe_Exec{Command: p.Exec}}}
}
