package snapshot_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

// keys are those of the installation that the stores of a test belong to.
var keys = snapshotkey.New()

func startS3(t *testing.T) *s3server.Server { return startS3Behind(t, nil) }

func startS3Behind(t *testing.T, wrap func(http.Handler) http.Handler) *s3server.Server {
	server := s3server.Start(t, s3server.Options{Options: front.Options{Wrap: wrap}, AccessKeyID: "tester", SecretAccessKey: "opensesame"})
	server.MakeBucket(t, "state")
	t.Setenv("AWS_ACCESS_KEY_ID", "tester")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "opensesame")
	return server
}

func openBucket(t *testing.T, server *s3server.Server, keys snapshotkey.Ring) *blob.Encrypted {
	bucket, err := snapshot.OpenBucket("s3://state/team/a?region=us-east-1&endpoint="+server.URL, nil, keys)
	require.NoError(t, err)
	return bucket
}

func share(t *testing.T, server *s3server.Server, dir string, cacheBytes int64) *snapshot.Store {
	store := open(t, dir)
	store.Share(openBucket(t, server, keys), cacheBytes)
	return store
}

// objects returns the keys in the bucket that end in suffix.
func objects(t *testing.T, server *s3server.Server, suffix string) (keys []string) {
	for object := range server.Client.ListObjectsIter(t.Context(), "state", minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(t, object.Err)
		if strings.HasSuffix(object.Key, suffix) {
			keys = append(keys, object.Key)
		}
	}
	return keys
}

func TestASnapshotMovesBetweenWorkersWithItsArtifacts(t *testing.T) {
	server, ctx := startS3(t), t.Context()
	first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
	artifacts, err := first.NewArtifacts(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(artifacts.Dir, "skill"), []byte("juggling"), 0o755))
	require.NoError(t, seal(t, first, "golden", artifacts).Publish(ctx))
	require.NoError(t, seal(t, first, "actor", artifacts).Publish(ctx))
	require.ErrorIs(t, seal(t, second, "actor", nil).Publish(ctx), snapshot.ErrExists)

	require.NoError(t, second.Delete(ctx, "golden"))
	snap, err := second.Load(ctx, "actor")
	require.NoError(t, err)
	retained, err := second.RetainArtifacts(snap, t.TempDir())
	require.NoError(t, err)
	skill, err := os.ReadFile(filepath.Join(retained.Dir, "skill"))
	require.NoError(t, err)
	assert.Equal(t, "juggling", string(skill))

	require.NoError(t, second.Delete(ctx, "actor"))
	_, err = second.Load(ctx, "actor")
	require.ErrorIs(t, err, snapshot.ErrNotFound)
	assert.Empty(t, objects(t, server, ""))
}

func TestADamagedCopyIsFetchedAgainAndADamagedOriginalIsNamed(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	store := share(t, server, dir, 1<<20)
	require.NoError(t, seal(t, store, "s", nil).Publish(t.Context()))
	require.NoError(t, os.Truncate(filepath.Join(dir, "s", "image", "pages.img"), 1))
	_, err := store.Load(t.Context(), "s")
	require.NoError(t, err)

	pages := strings.TrimPrefix(objects(t, server, "/pages.img")[0], "team/a/")
	require.NoError(t, blob.Write(t.Context(), openBucket(t, server, keys), pages, []byte("abd")))
	_, err = share(t, server, t.TempDir(), 1<<20).Load(t.Context(), "s")
	assert.ErrorContains(t, err, "pages.img does not match its checksum")
}

func TestAnUploadThatWasCutShortIsListedApart(t *testing.T) {
	server := startS3(t)
	server.Put(t, "state", "team/a/snapshots/half/image/pages.img", []byte("abc"))
	store := share(t, server, t.TempDir(), 1<<20)
	publish(t, share(t, server, t.TempDir(), 1<<20), "whole", "a")
	published, incomplete, err := store.ListAll(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"whole"}, published)
	assert.Equal(t, []string{"half"}, incomplete)
}

func TestNothingIsPublishedWhileTheBucketIsDown(t *testing.T) {
	server := startS3(t)
	store := share(t, server, t.TempDir(), 1<<20)
	server.Stop()
	require.ErrorContains(t, seal(t, store, "s", nil).Publish(t.Context()), "s3://state/team/a/snapshots/s")
	local, err := store.ListLocal()
	require.NoError(t, err)
	assert.Empty(t, local)
	_, err = store.Load(t.Context(), "s")
	assert.ErrorIs(t, err, snapshot.ErrUnavailable)
}

func TestTheCacheDropsOnlyOldCopiesOfWhatTheBucketHas(t *testing.T) {
	server, dir, ctx := startS3(t), t.TempDir(), t.Context()
	require.NoError(t, seal(t, open(t, dir), "only-here", nil).Publish(ctx))
	store := share(t, server, dir, 1)
	require.NoError(t, seal(t, store, "old", nil).Publish(ctx))
	require.NoError(t, os.Chtimes(filepath.Join(dir, "old", "shared"), time.Time{}, time.Now().Add(-time.Hour)))
	store = share(t, server, dir, 1)
	require.NoError(t, seal(t, store, "new", nil).Publish(ctx))

	local, err := store.ListLocal()
	require.NoError(t, err)
	assert.Equal(t, []string{"new", "only-here"}, local)
	all, err := store.List(ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"new", "old", "only-here"}, all)
}

func TestABadLocationIsRefused(t *testing.T) {
	for _, location := range []string{"/var/snapshots", "s3://", "s3://key:secret@bucket", "s3://b?endpont=x", "s3://b?endpoint=host:9000", "s3://b?timeout=0"} {
		_, err := snapshot.OpenBucket(location, nil, keys)
		assert.Error(t, err, location)
	}
}
