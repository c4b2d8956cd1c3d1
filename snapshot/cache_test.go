package snapshot_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/disk"
)

func TestTheCacheGivesWayToATenthOfTheDiskAndToDownloads(t *testing.T) {
	server, dir, mebibyte := startS3(t), t.TempDir(), strings.Repeat("a", 256)
	small := disk.Mount(t, dir, 10<<20)
	publish(t, share(t, server, t.TempDir(), 1<<30), "remote", mebibyte+mebibyte)
	store := share(t, server, dir, 1<<30)
	for _, name := range []string{"a", "b", "c", "d"} {
		publish(t, store, name, mebibyte, "")
	}
	small.Fill(512 << 10)
	publish(t, store, "tiny", "a")
	assert.Equal(t, []string{"b", "c", "d"}, namesIn(t, dir, ".images"))
	assertHolds(t, store, "remote", mebibyte+mebibyte)
	assert.Equal(t, []string{"d"}, namesIn(t, dir, ".images"))

	_, release, err := store.Acquire(t.Context(), "d")
	require.NoError(t, err)
	assert.False(t, store.DropImages())
	release()
	assert.True(t, store.DropImages())
	assert.Empty(t, namesIn(t, dir, ".images"))
}

func TestJoiningALoadWhoseImageWasEvictedMakesItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := uncached(open(t, t.TempDir()))
		publish(t, store, "a1", "abc", "")
		done := make(chan struct{})
		store.LoadSlowly("a1", done)
		go func() {
			synctest.Wait()
			close(done)
		}()
		assertHolds(t, store, "a1", "abc")
	})
}

func TestAKeptBaseOutlastsTheTrimmingOfCopies(t *testing.T) {
	server, dir := startS3(t), t.TempDir()
	golden := publish(t, share(t, server, dir, 1), "golden", "abc")
	require.NoError(t, os.Chtimes(filepath.Join(dir, "golden", "shared"), time.Time{}, time.Now().Add(-time.Hour)))
	store := share(t, server, dir, 1)
	release := store.KeepBase(golden)
	publish(t, store, "other", "d")
	assert.Equal(t, golden, publish(t, store, "a1", "abX", golden))

	require.NoError(t, store.Delete(t.Context(), "a1"))
	release()
	publish(t, store, "another", "e")
	assert.NoDirExists(t, filepath.Join(dir, "golden"))
}
