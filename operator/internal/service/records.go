package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// lastRecordsGrace is how long the workers that had a deleted object's sandbox have to end their streams themselves, with
// its last records. A worker that never had it would wait for ever.
const lastRecordsGrace = time.Second

func (s *service) Logs(ctx context.Context, request *servicev1.LogsRequest, stream *connect.ServerStream[workerv1.LogEntry]) error {
	obj, err := s.find(request.GetRef())
	if err != nil {
		return err
	}
	source, err := s.recordsOf(ctx, obj, request.GetFollow())
	if err != nil {
		return err
	}
	return source.Logs(ctx, s.untilEnd(obj, request.GetFollow()), func(entry *workerv1.LogEntry) error {
		if container := request.GetContainer(); container != "" && container != entry.GetContainer() {
			return nil
		}
		return stream.Send(entry)
	})
}

func (s *service) Egress(ctx context.Context, request *servicev1.EgressRequest, stream *connect.ServerStream[servicev1.EgressResponse]) error {
	key, err := KeyOf(request.GetRef())
	if err != nil {
		return err
	}
	send := func(record *workerv1.EgressRecord) error {
		return stream.Send(&servicev1.EgressResponse{Response: &servicev1.EgressResponse_RecordJson{RecordJson: string(record.GetJson())}})
	}
	// missing says that no object has the name.
	var missing error
	switch {
	case request.GetUid() != "":
	case key.Kind == KindPod:
		if _, missing = s.Platform.Pod(ctx, key); missing != nil && !apierrors.IsNotFound(missing) {
			return missing
		}
	default:
		var obj v1alpha1.Object
		if obj, missing = s.get(key); missing == nil {
			source, err := s.recordsOf(ctx, obj, request.GetFollow())
			if err != nil {
				return err
			}
			return source.Egress(ctx, s.untilEnd(obj, request.GetFollow()), send)
		}
	}
	owner, err := s.auditOwner(key)
	if err != nil {
		return cmp.Or(missing, err)
	}
	log, err := owner.Newest(ctx, request.GetUid())
	var follow records.Follow
	switch {
	case failure.Is(err, codes.NotFound):
		return cmp.Or(missing, err)
	case err == nil && missing != nil:
		err = stream.Send(&servicev1.EgressResponse{Response: &servicev1.EgressResponse_DeletedUid{DeletedUid: log.GetUid()}})
	case request.GetFollow():
		// A worker ends the stream of a log that it has found by name.
		follow = func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	}
	if err != nil {
		return err
	}
	return log.Sandbox.Egress(ctx, follow, send)
}

func (s *service) ListAuditLogs(ctx context.Context, request *servicev1.ListAuditLogsRequest) (*servicev1.ListAuditLogsResponse, error) {
	key, err := KeyOf(request.GetRef())
	if err != nil {
		return nil, err
	}
	owner, err := s.auditOwner(key)
	if err != nil {
		return nil, err
	}
	logs, err := owner.List(ctx, request.GetUid())
	response := &servicev1.ListAuditLogsResponse{}
	for _, log := range logs {
		response.Logs = append(response.Logs, log.AuditLog)
	}
	return response, err
}

// auditOwner refuses a source, whose golden builds are logged as its revisions.
func (s *service) auditOwner(key store.Key) (records.Owner, error) {
	switch key.Kind {
	case v1alpha1.KindActor, v1alpha1.KindRevision:
		return records.Owner{Key: key, Workers: records.WithArchive(s.Workers())}, nil
	case v1alpha1.KindAgentSandbox, KindPod:
		return s.Platform.AuditOwner(key)
	}
	return records.Owner{}, failure.New(codes.InvalidArgument, "%s has no audit log of its own", key).WithRemedy("name an actor, a job, a revision or a pod")
}

// untilEnd returns a Follow that lasts until obj is deleted or is a job that has ended, or nil if none is wanted.
func (s *service) untilEnd(obj v1alpha1.Object, wanted bool) records.Follow {
	if !wanted {
		return nil
	}
	return func(ctx context.Context) error {
		var deleted bool
		err := s.Hub.Until(ctx, func() (bool, error) {
			latest, err := store.Latest(s.Store, obj)
			job, isJob := latest.(*v1alpha1.AgentSandbox)
			deleted = err != nil
			return deleted || isJob && job.Finished(), nil
		}, store.KeyOf(obj))
		if deleted {
			time.Sleep(lastRecordsGrace)
		}
		return err
	}
}

// recordsOf locates an actor, a job, or the newest golden build of a source or a revision, even one that has not begun.
func (s *service) recordsOf(ctx context.Context, obj v1alpha1.Object, follow bool) (records.Source, error) {
	var id string
	switch obj := obj.(type) {
	case *v1alpha1.AgentSandbox:
		return s.Platform.Job(ctx, obj, follow)
	case *v1alpha1.Actor:
		id = workerid.Actor(obj)
	case *v1alpha1.Revision:
		id = workerid.BuildOf(obj)
	case v1alpha1.Source:
		wanted := revision.Want(s.Store, obj)
		if wanted.Obstacle == nil {
			id = workerid.Build(obj.GetUID(), wanted.Spec.Inputs)
		} else if latest := s.Store.Get(store.Beside(obj, v1alpha1.KindRevision, obj.SourceStatus().LatestRevision)); latest != nil {
			return s.recordsOf(ctx, latest, follow)
		} else {
			return nil, failure.NotReady(wanted.Obstacle.Reason, fmt.Sprintf("%s has had no build: %s", store.KeyOf(obj), wanted.Obstacle.Message))
		}
	default:
		return nil, failure.New(codes.InvalidArgument, "%s has no sandbox", store.KeyOf(obj)).
			WithRemedy("name an actor, an AgentSandbox, a SandboxTemplate, an Agent or a revision")
	}
	return records.Sandbox{ID: id, Workers: records.WithArchive(s.Workers()), Current: s.WorkerOf(id)}, nil
}
