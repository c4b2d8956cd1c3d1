package records_test

import (
	"encoding/json"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/actor"
	"github.com/sluice-dev/sluice/runtime/worker"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestRetainedLogsAreReadOnlyUnderTheirOwnName(t *testing.T) {
	quiet, config := slog.New(slog.DiscardHandler), auditlog.Config{Retention: time.Hour}
	for _, kind := range []v1alpha1.Kind{v1alpha1.KindActor, "Pod"} {
		dirs := map[string]string{"w1": t.TempDir(), "w2": t.TempDir()}
		for _, ran := range []struct{ worker, namespace, uid, host string }{
			{"w1", "team", "old", "one.test"}, {"w2", "team", "old", "two.test"}, {"w1", "team", "new", "three.test"}, {"w2", "rival", "theirs", "four.test"},
		} {
			logs := auditlog.Open(dirs[ran.worker], config, quiet, nil)
			log, release := logs.Acquire(ran.uid)
			log.SetOwner(auditlog.Owner{Namespace: ran.namespace, Kind: string(kind), Name: "a1", UID: ran.uid})
			log.Add(audit.Record{Verdict: audit.Allowed, Host: ran.host})
			release()
			require.NoError(t, logs.Retire(ran.uid, auditlog.Owner{}))
			logs.Close()
		}
		authority, err := trust.LoadOrCreate(filepath.Join(t.TempDir(), "ca"))
		require.NoError(t, err)
		host := &actor.Host{Logger: quiet}
		host.TrustDir, err = authority.WriteBundle(t.TempDir(), nil)
		require.NoError(t, err)
		workers := map[string]workerv1.WorkerClient{"broken": clientOf(t, workerv1.UnimplementedWorkerServer{})}
		for name, dir := range dirs {
			w, err := worker.NewPods(worker.Config{Host: host, RecordsDir: dir, Audit: config})
			require.NoError(t, err)
			workers[name] = clientOf(t, w)
		}

		owner := records.Owner{Key: store.Key{Kind: kind, Namespace: "team", Name: "a1"}, Workers: workers}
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
		_, err = owner.Newest(t.Context(), "theirs")
		assert.True(t, failure.Is(err, codes.NotFound))
		var uids []string
		for _, log := range owner.List(t.Context(), "") {
			uids = append(uids, log.GetUid())
		}
		assert.Equal(t, []string{"old", "new"}, uids)
	}
}
