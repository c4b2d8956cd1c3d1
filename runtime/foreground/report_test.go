package foreground

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
)

func TestNoFloodPushesAFirstOutOfARunsReport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.json")
	report, err := newRunReport(Config{ReportFile: path}, 0o022)
	require.NoError(t, err)
	report.observe(audit.Record{Verdict: audit.Allowed, Host: "first.test"})
	for range maxReportRecords + 5 {
		report.observe(audit.Record{Verdict: audit.Allowed})
	}
	require.NoError(t, report.finish(true, nil))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var written struct {
		Egress        []struct{ Host string }
		EgressDropped int
	}
	require.NoError(t, json.Unmarshal(text, &written))
	assert.Equal(t, "first.test", written.Egress[0].Host)
	assert.Equal(t, maxReportRecords+6, len(written.Egress)+written.EgressDropped)
}
