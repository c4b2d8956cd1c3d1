package records_test

import (
	"cmp"
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// retained is the audit log of an actor a1, with one record.
type retained struct {
	namespace, uid, host string
	second               int64
}

func (r retained) matches(owner *workerv1.Owner) bool {
	return owner.GetKind() == "Actor" && owner.GetName() == "a1" && owner.GetNamespace() == r.namespace && cmp.Or(owner.GetUid(), r.uid) == r.uid
}

type retaining struct {
	workerv1.UnimplementedWorkerServer
	logs []retained
}

func (w retaining) ListAuditLogs(_ context.Context, request *workerv1.ListAuditLogsRequest) (*workerv1.ListAuditLogsResponse, error) {
	response := &workerv1.ListAuditLogsResponse{}
	for _, log := range w.logs {
		if log.matches(request.GetOwner()) {
			response.Logs = append(response.Logs, &workerv1.AuditLog{Uid: log.uid, Created: timestamppb.New(time.Unix(log.second, 0))})
		}
	}
	return response, nil
}

func (w retaining) Egress(request *workerv1.EgressRequest, stream workerv1.Worker_EgressServer) error {
	for _, log := range w.logs {
		if log.matches(request.GetOwner()) {
			text, err := json.Marshal(audit.Record{Time: time.Unix(log.second, 0), Host: log.host})
			return cmp.Or(err, stream.Send(&workerv1.EgressRecord{Json: text}))
		}
	}
	return nil
}

func TestRetainedLogsAreMergedAndReadOnlyUnderTheirOwnName(t *testing.T) {
	owner := records.Owner{Key: store.Key{Kind: v1alpha1.KindActor, Namespace: "team", Name: "a1"}, Workers: records.Workers{
		"broken": clientOf(t, workerv1.UnimplementedWorkerServer{}),
		"w1":     clientOf(t, retaining{logs: []retained{{"team", "old", "one.test", 1}, {"team", "new", "three.test", 3}}}),
		"w2":     clientOf(t, retaining{logs: []retained{{"team", "old", "two.test", 2}, {"rival", "theirs", "four.test", 4}}}),
	}}
	for uid, want := range map[string][]string{"": {"three.test"}, "old": {"one.test", "two.test"}} {
		log, err := owner.Newest(t.Context(), uid)
		require.NoError(t, err)
		var hosts []string
		require.NoError(t, log.Sandbox.Egress(t.Context(), forEver, func(message *workerv1.EgressRecord) error {
			var record audit.Record
			err := json.Unmarshal(message.GetJson(), &record)
			hosts = append(hosts, record.Host)
			return err
		}))
		assert.Equal(t, want, hosts)
	}
	_, err := owner.Newest(t.Context(), "theirs")
	assert.True(t, failure.Is(err, codes.NotFound))
	var uids []string
	found, err := owner.List(t.Context(), "")
	require.NoError(t, err)
	for _, log := range found {
		uids = append(uids, log.GetUid())
	}
	assert.Equal(t, []string{"old", "new"}, uids)
}
