package snapshot_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

func countRequests(server *s3server.Server, method, suffix string) (count int) {
	for _, request := range server.Requests() {
		if request.Method == method && strings.HasSuffix(request.Path, suffix) {
			count++
		}
	}
	return count
}

func removeObjects(t *testing.T, server *s3server.Server, suffix string) {
	for _, key := range objects(t, server, suffix) {
		require.NoError(t, server.Client.RemoveObject(t.Context(), "state", key, minio.RemoveObjectOptions{}))
	}
}

// age makes copies idle, the first the longest. It takes effect when the store is next opened.
func age(t *testing.T, dir string, names ...string) {
	for i, name := range names {
		require.NoError(t, os.Chtimes(filepath.Join(dir, name, "shared"), time.Time{}, time.Now().Add(time.Duration(i-100)*time.Hour)))
	}
}

func TestAPackCrossesTheNetworkOnceEachWayAndGoesWithItsLastSnapshot(t *testing.T) {
	server, dir, ctx := startS3(t), t.TempDir(), t.Context()
	first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, dir, 1<<20)
	id := ownTree(publishFiles(t, first, "a1", "abcd", "m", "")).Packs[0].ID
	assert.Equal(t, []string{"team/a/packs/" + id + "/holders/a1"}, objects(t, server, "/holders/a1"))
	assert.Equal(t, []string{"team/a/snapshots/a1/holds/packs/" + id}, objects(t, server, id))
	publishFiles(t, first, "a2", "abcX", "m", "")

	var group errgroup.Group
	for i := range 8 {
		group.Go(func() error {
			acquire := second.Acquire
			if i%4 < 2 {
				acquire = second.AcquireFiles
			}
			_, _, err := acquire(ctx, fmt.Sprint("a", 1+i%2))
			return err
		})
	}
	require.NoError(t, group.Wait())
	publishFiles(t, second, "a3", "abcX", "")
	assert.Equal(t, 2, countRequests(server, http.MethodPut, "/pack"))
	assert.Equal(t, 2, countRequests(server, http.MethodGet, "/pack"))

	require.NoError(t, second.Delete(ctx, "a1"))
	require.NoError(t, second.Delete(ctx, "a2"))
	assertHasFiles(t, share(t, server, t.TempDir(), 1<<20), "a3", "abcX")
	require.NoError(t, second.Delete(ctx, "a3"))
	assert.Empty(t, objects(t, server, ""))
	assert.Empty(t, namesIn(t, dir, ".packs"))
	assert.Empty(t, namesIn(t, dir, ".staging"))
}

func TestADamagedPackIsDownloadedAgainForAllItsHolders(t *testing.T) {
	for name, harm := range map[string]func(t *testing.T, path string){
		"changed":   corrupt,
		"truncated": func(t *testing.T, path string) { require.NoError(t, os.Truncate(path, 1)) },
		"lost": func(t *testing.T, path string) {
			links, err := filepath.Glob(filepath.Join(path, "../../../*/packs/*"))
			require.NoError(t, err)
			for _, link := range append(links, filepath.Join(path, "../../../.packs", filepath.Base(path))) {
				require.NoError(t, os.Remove(link))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, dir := startS3(t), t.TempDir()
			store := share(t, server, dir, 1<<20)
			publishFiles(t, store, "a1", "ab", "m")
			publishFiles(t, store, "a2", "ab", "m")
			harm(t, packOf(t, dir, "a1"))
			assertHolds(t, store, "a1", "m")
			assertHasFiles(t, store, "a1", "ab")
			assertHasFiles(t, store, "a2", "ab")
			assert.Equal(t, 1, countRequests(server, http.MethodGet, "/pack"))
			assert.Len(t, namesIn(t, dir, ".packs"), 1)
		})
	}
}

func TestDamageIsNotFinalWhileTheBucketIsDown(t *testing.T) {
	var hook interceptor
	server, dir := startS3Behind(t, hook.wrap), t.TempDir()
	store := share(t, server, dir, 1<<20)
	tree := ownTree(publishFiles(t, store, "a1", "ab", ""))
	corrupt(t, packOf(t, dir, "a1"))
	done := hook.at(0, forbid)
	_, err := readTree(store, filepath.Join(dir, "a1"), tree)
	require.ErrorIs(t, err, snapshot.ErrUnavailable)
	assert.False(t, snapshot.Unusable(err))
	done()
	assertHasFiles(t, store, "a1", "ab")
}

func TestAPackThatIsDamagedInTheBucketIsNamedAndUploadedAgain(t *testing.T) {
	for name, harm := range map[string]func(*s3server.Server){
		"lost":     func(server *s3server.Server) { removeObjects(t, server, "/pack") },
		"replaced": func(server *s3server.Server) { server.Put(t, "state", objects(t, server, "/pack")[0], pages("xy")) },
	} {
		server, dir := startS3(t), t.TempDir()
		first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, dir, 1<<20)
		publishFiles(t, first, "a1", "ab", "")
		harm(server)
		_, _, err := second.AcquireFiles(t.Context(), "a1")
		require.ErrorIs(t, err, snapshot.ErrDamaged, name)
		require.NotErrorIs(t, err, snapshot.ErrNotFound, name)
		assert.Empty(t, namesIn(t, dir, ".staging"), name)

		publishFiles(t, first, "a2", "ab", "")
		assertHasFiles(t, second, "a1", "ab")
	}
}

func TestADamagedPackIsNotUploaded(t *testing.T) {
	server := startS3(t)
	store := share(t, server, t.TempDir(), 1<<20)
	writer, _ := sealFiles(t, store, "a1", "ab", "")
	corrupt(t, packOf(t, writer.Holder(), "."))
	require.ErrorIs(t, writer.Publish(t.Context()), snapshot.ErrDamaged)
	assert.Empty(t, objects(t, server, "/pack"))
	publishFiles(t, store, "a2", "ab", "")
	assertHasFiles(t, share(t, server, t.TempDir(), 1<<20), "a2", "ab")
}

func TestFilesComeFromTheBucketWithoutTheMemoryWhichALoadAdds(t *testing.T) {
	server := startS3(t)
	first, second := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
	publishFiles(t, first, "a1", "fg", "abX", publishFiles(t, first, "golden", "h", "abc").Base())
	assertHasFiles(t, second, "golden", "h")
	assertHasFiles(t, second, "a1", "fg")
	assert.Zero(t, countRequests(server, http.MethodGet, ".zst")+countRequests(server, http.MethodGet, ".img"))
	assertHolds(t, second, "a1", "abX")
	assertHolds(t, second, "golden", "abc")

	removeObjects(t, server, ".zst")
	dir := t.TempDir()
	third := share(t, server, dir, 1<<20)
	for range 2 {
		_, err := third.Load(t.Context(), "a1")
		require.ErrorIs(t, err, snapshot.ErrDamaged)
		assertHasFiles(t, third, "a1", "fg")
	}
	flip(t, filepath.Join(dir, "a1", "manifest.json"), 20)
	assertHasFiles(t, third, "a1", "fg")
}

func TestABaseInTheBucketNeedsNoneOfItsPacks(t *testing.T) {
	server := startS3(t)
	store := share(t, server, t.TempDir(), 1<<20)
	publish(t, store, "a1", "abX", publishFiles(t, store, "golden", "gh", "abc").Base())
	require.NoError(t, store.Delete(t.Context(), "golden"))
	assert.Empty(t, objects(t, server, "/pack"))
	assertHolds(t, share(t, server, t.TempDir(), 1<<20), "a1", "abX")
}

func TestADownloadOfFilesGoesOnAfterItsCallerGivesUp(t *testing.T) {
	var hook interceptor
	server := startS3Behind(t, hook.wrap)
	publishFiles(t, share(t, server, t.TempDir(), 1<<20), "a1", "ab", "")
	store := share(t, server, t.TempDir(), 1<<20)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	gaveUp := make(chan struct{})
	hook.before.Store(new(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/pack") {
			cancel()
			<-gaveUp
		}
		return true
	}))
	_, _, err := store.AcquireFiles(ctx, "a1")
	close(gaveUp)
	require.ErrorIs(t, err, context.Canceled)
	assertHasFiles(t, store, "a1", "ab")
	assert.Equal(t, 1, countRequests(server, http.MethodGet, "/pack"))
}

func TestFilesComeWithTheirArtifactsIfTheBucketHasThem(t *testing.T) {
	server, ctx := startS3(t), t.Context()
	first := share(t, server, t.TempDir(), 1<<20)
	artifacts, err := first.NewArtifacts(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(artifacts.Dir, "skill"), []byte("juggling"), 0o600))
	require.NoError(t, seal(t, first, "a1", artifacts).Publish(ctx))
	retain := func() (*snapshot.Artifacts, error) {
		store := share(t, server, t.TempDir(), 1<<20)
		snap, _, err := store.AcquireFiles(ctx, "a1")
		require.NoError(t, err)
		retained, err := store.RetainArtifacts(snap, t.TempDir())
		return retained, err
	}
	retained, err := retain()
	require.NoError(t, err)
	assert.Equal(t, "juggling", contents(t, retained.Dir)["skill"])

	removeObjects(t, server, "/set.tar")
	_, err = retain()
	assert.ErrorIs(t, err, snapshot.ErrDamaged)
}

// One worker deletes the last snapshot that needs a pack, and at each of its requests in turn another publishes one.
func TestAPublishAtAnyStepOfADeleteKeepsItsPacks(t *testing.T) {
	var hook interceptor
	server, ctx := startS3Behind(t, hook.wrap), t.Context()
	for step, reached := 0, true; reached; step++ {
		publisher, deleter := share(t, server, t.TempDir(), 1<<20), share(t, server, t.TempDir(), 1<<20)
		publishFiles(t, publisher, "old", "abc", "")
		writer, _ := sealFiles(t, publisher, "new", "abX", "")
		publishOnce := sync.OnceValue(func() error { return writer.Publish(ctx) })
		done := hook.at(step, func(http.ResponseWriter) bool { return assert.NoError(t, publishOnce()) })
		require.NoError(t, deleter.Delete(ctx, "old"))
		reached = done()
		require.NoError(t, publishOnce())

		assertHasFiles(t, deleter, "new", "abX")
		require.NoError(t, deleter.Delete(ctx, "new"))
		require.Empty(t, objects(t, server, ""), "step %d", step)
	}
}

func TestEvictionCountsAPackOnce(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	store := share(t, server, dir, 1<<20)
	for name, files := range map[string]string{"a1": "abcd", "a2": "abcd", "a3": "abcd", "b1": "efgh"} {
		publishFiles(t, store, name, files, "")
	}
	age(t, dir, "a1", "a2", "a3", "b1")
	localAfterAPublish := func(name string, limit int64) []string {
		store := share(t, server, dir, limit)
		publishFiles(t, store, name, "", "")
		local, err := store.ListLocal()
		require.NoError(t, err)
		return local
	}
	assert.Equal(t, []string{"a1", "a2", "a3", "b1", "x"}, localAfterAPublish("x", 9*pageBytes))
	assert.Equal(t, []string{"b1", "x", "y"}, localAfterAPublish("y", 5*pageBytes))
	assert.Len(t, namesIn(t, dir, ".packs"), 1)
}

func TestFreeDiskEvictsImagesAndThenIdleCopiesUntilThereIsRoom(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	small := disk.Mount(t, dir, 100*pageBytes)
	store := share(t, server, dir, 1<<30)
	publishFiles(t, store, "oldest", "abcdefgh", "")
	publishFiles(t, store, "old", "ijklmnop", "")
	publishFiles(t, store, "recent", "q", "r", "")
	age(t, dir, "oldest", "old")
	store = share(t, server, dir, 1<<30)
	small.Fill(10 * pageBytes)

	store.FreeDisk(pageBytes)
	assert.Empty(t, namesIn(t, dir, ".images"))
	assert.True(t, store.HasLocal("oldest"))
	store.FreeDisk(5 * pageBytes)
	assert.False(t, store.HasLocal("oldest"))
	assert.True(t, store.HasLocal("old"))
	store.FreeDisk(1 << 30)
	assert.False(t, store.HasLocal("old"))
	assert.True(t, store.HasLocal("recent"))
}
