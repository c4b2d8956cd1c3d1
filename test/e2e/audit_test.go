package e2e_test

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// monitored returns what the daemon's --metrics address answers, which must be a 200.
func monitored(t *testing.T, d *rig.Daemon, path string) string {
	t.Helper()
	resp, err := http.Get("http://" + d.Metrics + path)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s: %s", path, body)
	return string(body)
}

func TestAnOperatorCanSeeWhatWasDecidedAndWhy(t *testing.T) {
	r := parallel(t)
	api := r.HTTPS("api.test", rig.Text("hello"))
	box := startToolbox(t, r, rig.Secret("keys", "token: open-sesame"),
		rig.Policy("skills", strings.Replace(withBearer(api.URL), "{", "{methods: [GET], paths: [/v1/], ", 1)))

	// The secret is written in two parts, because the log has the commands too.
	box.sh(t, `curl -sSf -H 'X-Note: hu''sh' '`+api.URL+`/v1/items?key=hu''sh'`)
	follower := r.Start("egress", "tools", "-f")
	follower.AwaitOutput("GET " + api.URL + "/v1/items  200")
	box.sh(t, `curl -sS -X DELETE '`+api.URL+`/v1/items?key=hu''sh'`)
	follower.AwaitOutput("DELETE " + api.URL + "/v1/items  MethodNotAllowed")
	follower.Stop(interrupt)

	t.Run("metrics and health", func(t *testing.T) {
		metrics := monitored(t, box.daemon, "/metrics")
		for _, line := range []string{
			`decisions_total{cause="",protocol="https",verdict="allowed"} 1`,
			`decisions_total{cause="MethodNotAllowed",protocol="https",verdict="denied"} 1`,
			`bytes_total{direction="received"} 5`, "sessions 1",
		} {
			assert.Contains(t, metrics, "\nsluice_egress_"+line+"\n")
		}
		assert.Equal(t, "ok\nok\n", monitored(t, box.daemon, "/healthz")+monitored(t, box.daemon, "/readyz"))
	})

	t.Run("explain", func(t *testing.T) {
		asked := len(r.Resolver.Asked())
		allowed := r.Must("explain", "tools", api.URL+"/v1/items")
		assert.Regexp(t, "^allowed by .*skills", allowed)
		assert.Contains(t, allowed, "the gateway sets: Authorization")
		assert.Contains(t, r.Must("explain", "tools", "-X", "delete", api.URL+"/v1/items"), "denied (MethodNotAllowed)")
		var answer policy.Explanation
		require.NoError(t, json.Unmarshal([]byte(r.Must("explain", "tools", "https://other.test/", "-o", "json")), &answer))
		assert.Equal(t, audit.NoRule, answer.Cause)
		assert.Equal(t, "- origin: https://other.test", answer.Fix)
		assert.Len(t, r.Resolver.Asked(), asked, "explain looks nothing up")
	})

	box.sh(t, `dig '\027[2Jname\010forged.test'
		curl -sS --http1.1 --request-target $'/\xc2\x9b2J\xe2\x80\xaepath' `+api.URL+`
		curl -sS --http1.1 --request-target $'/\e[2Jraw?key=hu''sh' `+api.URL)
	records, denied := r.Egress("tools"), r.Egress("tools", "--denied")
	assert.Equal(t, slices.DeleteFunc(slices.Clone(records), func(record audit.Record) bool { return record.Verdict != audit.Denied }), denied)
	require.Len(t, denied, 4)
	assert.Contains(t, denied[1].Host, "forged.test")
	assert.Contains(t, denied[2].Path, "path")

	text := r.Must("egress", "tools")
	assert.Equal(t, len(records), strings.Count(text, "\n"), "one line a record")
	require.Zero(t, box.daemon.Stop(interrupt).Code)
	for line := range strings.Lines(box.daemon.Output()) {
		var entry struct{ Time, Level, Msg string }
		require.NoError(t, json.Unmarshal([]byte(line), &entry), line)
		assert.NotContains(t, []string{entry.Time, entry.Level, entry.Msg}, "", line)
	}

	r.Serve()
	assert.Equal(t, records, r.Egress("tools"), "records outlive the daemon")
	for _, shown := range []string{text, r.Must("egress", "tools", "-o", "json"), box.daemon.Output()} {
		assert.NotContains(t, shown, "hush")
		assert.False(t, strings.ContainsFunc(shown, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }), "%q", shown)
	}
}
