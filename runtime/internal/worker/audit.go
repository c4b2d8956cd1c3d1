package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/guest"
	"github.com/sluice-dev/sluice/runtime/internal/logarchive"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// The kinds of owner that a worker can tell by itself.
const (
	kindActor = "Actor"
	kindJob   = "AgentSandbox"
	kindPod   = "Pod"
)

// kindBuild is the kind that the activation of a golden build names.
const kindBuild = "Revision"

func ownerOf(o *workerv1.Owner) auditlog.Owner {
	return auditlog.Owner{Namespace: o.GetNamespace(), Kind: o.GetKind(), Name: o.GetName(), UID: o.GetUid()}
}

// ownAuditLog makes an actor the owner of its id's audit log. kind may be empty.
func (s *recordStore) ownAuditLog(a *actor.Actor, kind string) {
	if a.IsJob() {
		kind = cmp.Or(kind, kindJob)
	}
	log, release := s.audit.Acquire(a.Tenancy().ID)
	defer release()
	id := a.Identity()
	log.SetOwner(auditlog.Owner{Namespace: id.Namespace, Kind: cmp.Or(kind, kindActor), Name: id.Name, UID: id.UID})
}

// addAccess records a call into an actor, and how it failed if it did. One that found no running actor has done nothing.
func (s *recordStore) addAccess(id string, r audit.Record, err error) {
	if errors.Is(err, actor.ErrNotRunning) {
		return
	}
	if r.Verdict, r.Requester = audit.Allowed, cmp.Or(r.Requester, "the worker API"); err != nil {
		r.Verdict, r.Detail = audit.Failed, err.Error()
	}
	for _, field := range []*string{&r.Requester, &r.Container, &r.User, &r.Command, &r.Path, &r.Detail} {
		*field = printable.Line(guest.Shorten([]string{*field})[0])
	}
	log, release := s.audit.Acquire(id)
	defer release()
	log.Add(r)
}

// Egress implements workerv1.WorkerServer.
func (w *Worker) Egress(req *workerv1.EgressRequest, stream grpc.ServerStreamingServer[workerv1.EgressRecord]) error {
	send := func(line []byte) error { return stream.Send(&workerv1.EgressRecord{Json: line}) }
	if req.GetOwner() != nil && req.GetArchive() != nil {
		return w.readArchive(req.GetArchive(), func(copies logarchive.Reader) error {
			return copies.AuditOf(stream.Context(), ownerOf(req.GetOwner()), send)
		})
	}
	if req.GetOwner() != nil {
		err := w.records.audit.ReadOwner(stream.Context(), ownerOf(req.GetOwner()), req.GetFollow(), send)
		if errors.Is(err, auditlog.ErrNoLog) {
			return status.Error(codes.NotFound, err.Error())
		}
		return rpcError(err, codes.Internal)
	}
	if err := validateID(req.GetId()); err != nil {
		return invalid(err)
	}
	if req.GetArchive() != nil {
		return w.readArchive(req.GetArchive(), func(copies logarchive.Reader) error { return copies.Audit(stream.Context(), req.GetId(), send) })
	}
	log, release := w.records.audit.Acquire(req.GetId())
	defer release()
	return rpcError(log.Read(stream.Context(), req.GetFollow(), send), codes.Internal)
}

// ListAuditLogs implements workerv1.WorkerServer.
func (w *Worker) ListAuditLogs(ctx context.Context, req *workerv1.ListAuditLogsRequest) (_ *workerv1.ListAuditLogsResponse, err error) {
	var entries []auditlog.Entry
	if req.GetArchive() != nil {
		err = w.readArchive(req.GetArchive(), func(copies logarchive.Reader) (err error) {
			entries, err = copies.List(ctx, ownerOf(req.GetOwner()))
			return err
		})
	} else {
		entries, err = w.records.audit.List(ownerOf(req.GetOwner()))
		err = rpcError(err, codes.Internal)
	}
	response := &workerv1.ListAuditLogsResponse{}
	for _, e := range entries {
		response.Logs = append(response.Logs, &workerv1.AuditLog{
			Uid: e.UID, Created: timestampOf(e.Created), Deleted: timestampOf(e.Deleted), Expires: timestampOf(e.Expires),
		})
	}
	return response, err
}

// ListAuditLogs implements workerv1.WorkerServer.
func (p *Pods) ListAuditLogs(ctx context.Context, req *workerv1.ListAuditLogsRequest) (*workerv1.ListAuditLogsResponse, error) {
	return p.worker.ListAuditLogs(ctx, req)
}

// timestampOf returns nil for the zero time.
func timestampOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
