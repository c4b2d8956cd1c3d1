package logarchive

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

var a1 = auditlog.Owner{Namespace: "team", Kind: "Actor", Name: "a1", UID: "uid"}

func startBucket(t *testing.T) blob.Store { return startStore(t).Logs("ours") }

func TestInstallationsOnOnePrefixDoNotSeeEachOthersLogs(t *testing.T) {
	store := startStore(t)
	require.NoError(t, blob.Write(t.Context(), store.Logs("ours"), "audit/a1", []byte("record")))
	for installation, want := range map[string]int{"ours": 1, "theirs": 0} {
		found, err := blob.ListAll(t.Context(), store.Logs(installation), "audit")
		require.NoError(t, err)
		assert.Len(t, found, want, installation)
	}
}

func startStore(t *testing.T) *snapshot.Store {
	server := s3server.Start(t, s3server.Options{AccessKeyID: "tester", SecretAccessKey: "opensesame"})
	server.MakeBucket(t, "state")
	t.Setenv("AWS_ACCESS_KEY_ID", "tester")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "opensesame")
	bucket, err := snapshot.OpenBucket("s3://state?region=us-east-1&endpoint="+server.URL, nil, snapshotkey.New())
	require.NoError(t, err)
	store, err := snapshot.Open(t.TempDir())
	require.NoError(t, err)
	store.Share(bucket, 0)
	return store
}

// writer is a worker with one log of the id "a1".
type writer struct {
	*Archive
	records []audit.Record
	reads   int
	// onRead may be nil. gone means that the id has been purged.
	onRead func()
	gone   bool
}

func newWriter(t *testing.T, bucket blob.Store, isAudit bool, records ...audit.Record) *writer {
	w, dir, created := &writer{records: records}, t.TempDir(), time.Now()
	log := Log{ID: "a1", Audit: isAudit, Files: []string{filepath.Join(dir, "log")}}
	log.Read = func(_ context.Context, each func([]byte) error) (auditlog.Owner, time.Time, error) {
		if w.reads++; w.onRead != nil {
			w.onRead()
		}
		for _, r := range w.records {
			line, _ := json.Marshal(r)
			assert.NoError(t, each(line))
		}
		return a1, created, nil
	}
	w.Archive = Open(Config{
		Bucket: bucket, Dir: dir, Interval: time.Hour, Retention: time.Hour, Logger: slog.New(slog.DiscardHandler),
		Logs: func() ([]Log, error) {
			if w.gone {
				return nil, nil
			}
			return []Log{log}, nil
		},
	})
	t.Cleanup(w.stop)
	return w
}

func at(second int64, verdict audit.Verdict, host string) audit.Record {
	return audit.Record{Time: time.Unix(second, 0).UTC(), Verdict: verdict, Host: host}
}

func collect(t *testing.T, read func(context.Context, string, func([]byte) error) error) (records []audit.Record) {
	require.NoError(t, read(t.Context(), "a1", func(line []byte) error {
		var r audit.Record
		err := json.Unmarshal(line, &r)
		records = append(records, r)
		return err
	}))
	return records
}

func TestCopiesAreMergedByTimeAndADamagedOneHidesNoOther(t *testing.T) {
	bucket := startBucket(t)
	one, two, three := at(1, audit.Allowed, "a"), at(2, audit.Allowed, "b"), at(3, audit.Allowed, "c")
	first, second := newWriter(t, bucket, false, one, three), newWriter(t, bucket, false, two)
	require.NoError(t, first.Close())
	require.NoError(t, second.Close())
	require.NoError(t, blob.Write(t.Context(), bucket, "output/a1/DAMAGED", []byte("not compressed")))
	assert.Equal(t, []audit.Record{one, two, three}, collect(t, first.Except(nil).Output))
	assert.Equal(t, []audit.Record{two}, collect(t, first.Except([]string{first.Writer}).Output))
}

func TestOnlyALogThatHasChangedIsUploadedAgain(t *testing.T) {
	w := newWriter(t, startBucket(t), false, at(1, audit.Allowed, "a"))
	require.NoError(t, w.uploadChanges(t.Context()))
	require.NoError(t, w.uploadChanges(t.Context()))
	assert.Equal(t, 1, w.reads)
	w.records = append(w.records, at(2, audit.Allowed, "b"))
	require.NoError(t, os.WriteFile(filepath.Join(w.Dir, "log"), []byte("more"), 0o600))
	require.NoError(t, w.Close())
	assert.Equal(t, w.records, collect(t, w.Except(nil).Output))
}

func TestAnUploadThatAPurgeOvertakesLeavesNoOutput(t *testing.T) {
	w := newWriter(t, startBucket(t), false, at(1, audit.Allowed, "a"))
	w.onRead = func() {
		w.gone = true
		assert.NoError(t, w.Purge(t.Context(), "a1"))
	}
	require.NoError(t, w.Close())
	assert.Empty(t, collect(t, w.Except(nil).Output))
}

func TestOutputIsBoundedHoweverManyWorkersAnActorHasHad(t *testing.T) {
	bucket := startBucket(t)
	var w *writer
	for i := range int64(5) {
		w = newWriter(t, bucket, false, at(i, audit.Allowed, fmt.Sprint(i)))
		w.outputLimit = 2 * leastOutputBytes
		require.NoError(t, w.Close())
	}
	records := collect(t, w.Except(nil).Output)
	require.Len(t, records, 2)
	assert.Equal(t, "4", records[1].Host)
}

func TestAFloodOnALaterWorkerLeavesTheProtectedRecordsAndACount(t *testing.T) {
	bucket := startBucket(t)
	flood := func(second int64) (records []audit.Record) {
		for range 200 {
			records = append(records, at(second, audit.Denied, rand.Text()))
		}
		return records
	}
	protected := at(1, audit.Allowed, "api.test")
	require.NoError(t, newWriter(t, bucket, true, append([]audit.Record{protected}, flood(2)...)...).Close())
	later := newWriter(t, bucket, true, flood(3)...)
	later.auditLimit = 1 << 10
	require.NoError(t, later.Close())

	records := collect(t, later.Except(nil).Audit)
	require.Len(t, records, 202)
	assert.Equal(t, protected, records[0])
	assert.Equal(t, audit.Gap, records[1].Verdict)
	assert.EqualValues(t, 200, records[1].Omitted)
	assert.Equal(t, later.records, records[2:])
}
