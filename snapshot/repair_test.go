package snapshot_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot"
)

func TestABaseThatIsDamagedInTheBucketIsUploadedAgainAndCostsNoDelta(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, dir, 1<<20)
	golden := publish(t, first, "golden", "abc")
	publish(t, first, "a1", "abX", golden)
	server.Put(t, "state", objects(t, server, "/pages.img")[0], pages("xbc"))
	_, err := second.Load(t.Context(), "a1")
	require.ErrorIs(t, err, snapshot.ErrDamaged)
	fetches := 0
	for _, request := range server.Requests() {
		if request.Method == http.MethodGet && strings.HasSuffix(request.Path, ".zst") {
			fetches++
		}
	}
	assert.Equal(t, 1, fetches, "the delta is not to blame")

	publish(t, first, "a2", "abY", golden)
	assertHolds(t, second, "a2", "abY")
	assertHolds(t, second, "a1", "abX")
}

func TestACopyMarkedReadyWithoutItsFilesIsNotUsed(t *testing.T) {
	server := startS3(t)
	store := share(t, server, t.TempDir(), 1<<20)
	golden := publish(t, store, "golden", "abc")
	require.NoError(t, server.Client.RemoveObject(t.Context(), "state", objects(t, server, "/pages.img")[0], minio.RemoveObjectOptions{}))
	publish(t, store, "a1", "abX", golden)
	assertHolds(t, share(t, server, t.TempDir(), 1<<20), "a1", "abX")
}

func TestASnapshotThatIsDeletedDuringTheUploadOfItsBaseLeavesNothing(t *testing.T) {
	for _, object := range []string{"/pages.img", "/offered"} {
		var hook interceptor
		server, dir, ctx := startS3Behind(t, hook.wrap), t.TempDir(), t.Context()
		golden := publish(t, open(t, dir), "golden", "abc")
		collector := share(t, server, t.TempDir(), 1<<20)
		writer, _, err := sealPages(share(t, server, dir, 1<<20), "a1", "abX", golden)
		require.NoError(t, err)
		hook.before.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
			return r.Method != http.MethodPut || !strings.HasSuffix(r.URL.Path, object) || assert.NoError(t, collector.Delete(ctx, "a1"))
		}))
		require.ErrorContains(t, writer.Publish(ctx), "deleted during its upload")
		require.NoError(t, collector.Delete(ctx, "a1"))
		assert.Empty(t, objects(t, server, ""), object)
	}
}

func TestSuspendsAtOnceUploadTheirBaseOnce(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	golden := publish(t, open(t, dir), "golden", "abc")
	store := share(t, server, dir, 1<<20)
	var sealed sync.WaitGroup
	var group errgroup.Group
	sealed.Add(1)
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		writer, _, err := sealPages(store, name, "ab"+name, golden)
		require.NoError(t, err)
		group.Go(func() error {
			sealed.Wait()
			return writer.Publish(t.Context())
		})
	}
	sealed.Done()
	require.NoError(t, group.Wait())
	assert.Len(t, objects(t, server, "/pages.img"), 1)
}

func TestADamagedCopyStaysUntilARightOneHasArrived(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	store := uncached(share(t, server, dir, 1<<20))
	publish(t, store, "a1", "abX", publish(t, store, "golden", "abc"))
	local, remote := filepath.Join(dir, "a1", "delta", "pages.img.zst"), objects(t, server, ".zst")[0]
	right, err := blob.Read(t.Context(), openBucket(t, server, keys).Unauthenticated(), strings.TrimPrefix(remote, "team/a/"))
	require.NoError(t, err)
	flip(t, local, 20)
	damaged := contents(t, filepath.Join(dir, "a1"))

	server.Put(t, "state", remote, []byte("worse"))
	_, err = store.Load(t.Context(), "a1")
	require.ErrorIs(t, err, snapshot.ErrDamaged)
	assert.True(t, assert.ObjectsAreEqual(damaged, contents(t, filepath.Join(dir, "a1"))), "the copy has changed")

	server.Put(t, "state", remote, right)
	assertHolds(t, store, "a1", "abX")
	assert.Empty(t, namesIn(t, dir, ".staging"))
}

func TestMissingArtifactsAreDamageThatTheBucketRepairs(t *testing.T) {
	server, ctx := startS3(t), t.Context()
	lose := func(store *snapshot.Store) (skill string) {
		artifacts, err := store.NewArtifacts(t.TempDir())
		require.NoError(t, err)
		skill = filepath.Join(artifacts.Dir, "skill")
		require.NoError(t, os.WriteFile(skill, []byte("juggling"), 0o600))
		require.NoError(t, seal(t, store, "golden", artifacts).Publish(ctx))
		require.NoError(t, os.RemoveAll(artifacts.Dir))
		return skill
	}
	alone := open(t, t.TempDir())
	lose(alone)
	_, err := alone.Load(ctx, "golden")
	require.ErrorIs(t, err, snapshot.ErrDamaged)

	shared := share(t, server, t.TempDir(), 1<<20)
	skill := lose(shared)
	_, err = shared.Load(ctx, "golden")
	require.NoError(t, err)
	assert.FileExists(t, skill)
}
