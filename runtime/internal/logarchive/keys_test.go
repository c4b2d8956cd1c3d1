package logarchive

import (
	"os"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot"
)

// logsUnderTwoKeys returns one installation's logs as two workers with different keys have them, and as they are stored.
func logsUnderTwoKeys(t *testing.T) (ours, theirs, stored blob.Store) {
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	dir := blob.Dir{Root: root, NoSync: true}
	logs := func() blob.Store {
		store, err := snapshot.Open(t.TempDir())
		require.NoError(t, err)
		store.Share(blob.Encrypt(dir, snapshotkey.New()), 0)
		return store.Logs("id")
	}
	return logs(), logs(), blob.Sub(dir, "logs/id")
}

func TestACopyUnderAnotherKeyIsReportedAndOutlastsTrimmingPurgeAndRetention(t *testing.T) {
	for _, isAudit := range []bool{false, true} {
		ours, theirs, _ := logsUnderTwoKeys(t)
		kept := newWriter(t, theirs, isAudit, at(1, audit.Denied, "a"), at(2, audit.Denied, "b"))
		require.NoError(t, kept.Close())
		w := newWriter(t, ours, isAudit, at(3, audit.Allowed, "c"))
		w.outputLimit, w.auditLimit = 1, 1
		require.NoError(t, w.Close())

		read, lines := w.Except(nil).Output, 0
		if isAudit {
			read = w.Except(nil).Audit
		}
		require.ErrorIs(t, read(t.Context(), "a1", func([]byte) error { lines++; return nil }), blob.ErrWrongKey)
		assert.Equal(t, 1, lines)

		w.Retention = 0
		purged, expired := w.Purge(t.Context(), "a1"), w.expire(t.Context())
		if isAudit {
			require.ErrorIs(t, expired, blob.ErrWrongKey)
			require.NoError(t, blob.Write(t.Context(), theirs, path.Join(idsDir, "a1", ownerKey(a1)), nil))
			assert.Equal(t, kept.records, collect(t, kept.Except(nil).Audit))
		} else {
			require.ErrorIs(t, purged, blob.ErrWrongKey)
			assert.Equal(t, kept.records, collect(t, kept.Except(nil).Output))
		}
	}
}

func TestAPlainCopyIsNotReadAndAPlainMarkExpiresNothing(t *testing.T) {
	ours, _, stored := logsUnderTwoKeys(t)
	w := newWriter(t, ours, true, at(1, audit.Allowed, "a"))
	require.NoError(t, w.Close())
	forged, err := compress(func(each func([]byte) error) error { return each([]byte(`{"host": "forged"}`)) })
	require.NoError(t, err)
	require.NoError(t, blob.Write(t.Context(), stored, path.Join(auditDir, ownerKey(a1), "1.FORGER"), forged))
	require.NoError(t, blob.Write(t.Context(), stored, path.Join(deletedDir, ownerKey(a1), stampName(time.Unix(1, 0))), nil))
	require.NoError(t, w.expire(t.Context()))
	assert.Equal(t, w.records, collect(t, w.Except(nil).Audit))
}
