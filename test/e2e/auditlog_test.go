package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// auditLine is a record as the manual describes it, from `sluice egress -o json` or from --audit-log.
type auditLine struct {
	Namespace, Kind, Name, UID                       string
	Protocol, Verdict, Cause, Host, Path, Credential string
	Count, Omitted                                   int
}

func auditLines(t *testing.T, text string) (lines []auditLine) {
	t.Helper()
	for each := range strings.Lines(text[:strings.LastIndexByte(text, '\n')+1]) {
		var line auditLine
		require.NoError(t, json.Unmarshal([]byte(each), &line), each)
		lines = append(lines, line)
	}
	return lines
}

// requestsFor returns how many lines there are about a path, and how many requests they stand for.
func requestsFor(lines []auditLine, path string) (records, requests int) {
	for _, line := range lines {
		if line.Path == path {
			records, requests = records+1, requests+max(line.Count, 1)
		}
	}
	return records, requests
}

func uidOf(t *testing.T, r *rig.Rig, object string) string {
	var resource struct{ Metadata struct{ UID string } }
	require.NoError(t, json.Unmarshal([]byte(r.Must("get", object, "-o", "json")), &resource))
	return resource.Metadata.UID
}

func TestAnAuditLogCountsRepeatsAndOutlivesItsActor(t *testing.T) {
	r := parallel(t)
	api := r.HTTPS("api.test", rig.Text("hello"))
	d := r.Serve()
	r.Apply(rig.Secret("keys", "token: open-sesame"), rig.Template("coder", "", usesSkills),
		rig.Policy("skills", strings.Replace(withBearer(api.URL), "{", "{paths: [/v1/], ", 1)),
		fetchJob("brief", api.URL+"/v1/job", usesSkills, "ttlSecondsAfterFinished: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	first := uidOf(t, r, "actor/a1")

	const flood = 100
	d.Fetch("a1", api.URL+"/v1/first")
	for range flood {
		d.Fetch("a1", api.URL+"/denied")
	}
	records, requests := requestsFor(auditLines(t, r.Must("egress", "a1", "-o", "json")), "/denied")
	assert.Equal(t, flood, requests)
	assert.Less(t, records, flood/2)
	text := r.Must("egress", "a1")
	assert.Regexp(t, `/v1/first  200 .*\[credential keys/token\]`, text)
	assert.Regexp(t, `/denied .*\(\d+ more since `, text)
	assert.NotContains(t, text, "open-sesame")

	r.Must("delete", "--wait", "actor/a1")
	r.Await("agentsandbox/brief", "delete")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	d = r.Serve()
	kept := r.Try("egress", "-f", "a1")
	require.Equal(t, text, kept.Stdout, kept.Stderr)
	assert.Contains(t, kept.Stderr, first)
	assert.Contains(t, r.Must("egress", "-f", "agentsandbox/brief"), "/v1/job")
	for _, other := range [][]string{{"a1", "-n", "other"}, {"a1", "-n", "other", "--uid", first}, {"a2", "--uid", first}, {"brief"}} {
		refused := r.Try(append([]string{"egress"}, other...)...)
		assert.NotZero(t, refused.Code, other)
		assert.Empty(t, refused.Stdout, other)
	}

	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	second := uidOf(t, r, "actor/a1")
	d.Fetch("a1", api.URL+"/v1/second")
	assert.NotContains(t, r.Must("egress", "a1"), "/v1/first")
	assert.Regexp(t, "(?s)"+first+".*"+second, r.Must("egress", "a1", "--list"))
	assert.Equal(t, text, r.Must("egress", "a1", "--uid", first))

	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	r.Serve("--audit-retention", "1ms")
	r.Eventually("the retained logs are removed", func() bool {
		left, err := os.ReadDir(filepath.Join(r.StateDir, "records", "retained"))
		return err == nil && len(left) == 0
	})
	assert.NotZero(t, r.Try("egress", "a1", "--uid", first).Code)
	assert.Contains(t, r.Must("egress", "a1"), "/v1/second", "retention is only for what was deleted")
}

func TestAFullDiskLeavesACountedGapWhileRecordsAreStillShipped(t *testing.T) {
	r := parallel(t)
	small := disk.Mount(t, r.StateDir, 384<<20)
	t.Cleanup(func() { r.AssertNoLeaks() })
	api, shipped := r.HTTP("api.test", rig.Text("hello")), r.File("audit.jsonl", "")
	d := r.Serve("--audit-log", shipped, "--audit-retention", "7d")
	r.Apply(rig.Policy("skills", "{origin: '"+api.URL+"', paths: [/v1/]}"), rig.Template("coder", "", usesSkills))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	d.Fetch("a1", api.URL+"/v1/before")
	require.Contains(t, r.Must("egress", "a1"), "/v1/before")

	// The daemon gives up caches and its emergency room once it sees a full disk, so some records may find room.
	const lostTotal = "sluice_egress_audit_lost_total"
	during := 0
	r.Eventually("twenty records are lost", func() bool {
		small.Fill(0)
		d.Fetch("a1", api.URL+"/during/"+itoa(during))
		during++
		return d.Metric(lostTotal) >= 20
	})
	// lost also checks that each denial is either kept or counted.
	lost := func() (count int) {
		kept := 0
		for _, line := range auditLines(t, r.Must("egress", "a1", "--denied", "-o", "json")) {
			if line.Verdict == "denied" {
				kept++
				continue
			}
			assert.Equal(t, [2]string{"gap", "WriteFailed"}, [2]string{line.Verdict, line.Cause})
			count += line.Omitted
		}
		assert.Equal(t, during, kept+count)
		return count
	}
	counted := lost()
	assert.Regexp(t, `gap +\d+ records .*`+noSpace, r.Must("egress", "a1"))
	assert.EqualValues(t, counted, d.Metric(lostTotal))

	small.Free()
	r.Eventually("the last denial is shipped", func() bool { return strings.Contains(readFile(t, shipped), "/during/"+itoa(during-1)) })
	require.NoError(t, os.Rename(shipped, shipped+".1"))
	d.Fetch("a1", api.URL+"/v1/after")
	uid := uidOf(t, r, "actor/a1")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	assert.Contains(t, auditLines(t, readFile(t, shipped)), auditLine{
		Namespace: "default", Kind: "Actor", Name: "a1", UID: uid, Protocol: "http", Verdict: "allowed", Host: "api.test", Path: "/v1/after",
	})
	r.Serve()
	assert.Equal(t, counted, lost())
	assert.Regexp(t, "(?s)/v1/before.*gap.*/v1/after", r.Must("egress", "a1"))
}

func TestBadAuditSettingsAreRefusedByName(t *testing.T) {
	r := parallel(t)
	for flag, want := range map[string]string{
		"--audit-retention=-1d":                                   "such as 30d",
		"--audit-retention=month":                                 "such as 30d",
		"--audit-log=" + filepath.Join(t.TempDir(), "no", "file"): "--audit-log: open",
	} {
		refused := r.Try("serve", "--ingress", "127.0.0.1:0", flag)
		assert.Equal(t, 1, refused.Code, flag)
		assert.Contains(t, refused.Stderr, want)
	}
}
