package worker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/runtime/internal/diagnosis"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAPodsReportWaitsForTheEndOfASearchList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var message string
		s := &podStartup{
			fetches: diagnosis.Fetches{SearchDomains: []string{"svc.cluster.local", "cluster.local"}},
			report:  func(failure *workerv1.FetchFailure, _ bool, _ *timestamppb.Timestamp) { message = failure.GetMessage() },
		}
		reportAfter := func(denied string, pause time.Duration) string {
			s.observe(audit.Record{Time: time.Now(), Protocol: audit.DNS, QueryType: "A", Host: denied, Verdict: audit.Denied, Cause: audit.NoRule})
			time.Sleep(pause)
			s.mu.Lock()
			defer s.mu.Unlock()
			return message
		}
		const slowly = 2 * podReviewEvery
		assert.Empty(t, reportAfter("skills.test.svc.cluster.local", slowly))
		assert.Empty(t, reportAfter("skills.test.cluster.local", slowly))
		wanted := reportAfter("skills.test", slowly)
		assert.Contains(t, wanted, "https://skills.test`")
		assert.NotContains(t, wanted, "cluster.local")

		assert.Contains(t, reportAfter("db.team.svc.cluster.local", diagnosis.StuckAfter+slowly), "db.team", "a Service's full name")
		assert.NotContains(t, reportAfter("api.team.svc.cluster.local", slowly), "api.team")
		s.stop()
		assert.Contains(t, message, "api.team", "a pod that has ended searches no more")
	})
}
