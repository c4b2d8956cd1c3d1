package snapshot_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot"
)

const pageBytes = 4096

// pages has a page of random bytes for each letter, the same for the same letter.
func pages(letters string) []byte {
	data := make([]byte, len(letters)*pageBytes)
	for i, letter := range []byte(letters) {
		_, _ = rand.NewChaCha8([32]byte{letter}).Read(data[i*pageBytes:][:pageBytes])
	}
	return data
}

// sealPages seals a snapshot of pages. With a base, even "", it is stored as a difference.
func sealPages(store *snapshot.Store, name, letters string, base ...string) (*snapshot.Writer, *snapshot.Snapshot, error) {
	writer, err := store.Begin(name, nil)
	if err != nil {
		return nil, nil, err
	}
	if err := os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), pages(letters), 0o600); err != nil {
		return nil, nil, err
	}
	for _, base := range base {
		writer.DiffAgainst(base)
	}
	snap, err := writer.Seal(snapshot.Manifest{Runsc: "r-" + name})
	return writer, snap, err
}

// publish returns the snapshot's Base.
func publish(t *testing.T, store *snapshot.Store, name, letters string, base ...string) string {
	t.Helper()
	writer, snap, err := sealPages(store, name, letters, base...)
	require.NoError(t, err)
	require.NoError(t, writer.Publish(t.Context()))
	return snap.Base()
}

// assertHolds checks a snapshot's pages, and returns where they were.
func assertHolds(t *testing.T, store *snapshot.Store, name, letters string) (path string) {
	t.Helper()
	snap, release, err := store.Acquire(t.Context(), name)
	require.NoError(t, err)
	defer release()
	path = filepath.Join(snap.ImageDir(), "pages.img")
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(pages(letters), got), "%s does not hold %s", name, letters)
	return path
}

// uncached has a store keep no image that is not in use.
func uncached(store *snapshot.Store) *snapshot.Store {
	store.CacheImages(0)
	return store
}

func namesIn(t *testing.T, dir ...string) (names []string) {
	entries, err := os.ReadDir(filepath.Join(dir...))
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// flip changes one byte. It replaces the file, as a write within a tick of the last would not change its stamp.
func flip(t *testing.T, path string, offset int) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content[offset] ^= 1
	require.NoError(t, os.WriteFile(path+".new", content, 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

func TestADifferenceStoresOnlyWhatIsNewAndKeepsItsLineage(t *testing.T) {
	store := uncached(open(t, t.TempDir()))
	golden := publish(t, store, "golden", "abcdefgh")
	writer, snap, err := sealPages(store, "a1", "hgXabcdd", golden)
	require.NoError(t, err)
	require.NoError(t, writer.Publish(t.Context()))
	assert.InDelta(t, pageBytes+500, writer.StoredBytes(), 500)
	assert.Equal(t, golden, snap.Base())
	assertHolds(t, store, "a1", "hgXabcdd")

	for _, name := range []string{"golden", "a1"} {
		loaded, err := store.Load(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, golden, loaded.Base())
	}
	builds, err := store.RunscBuilds()
	require.NoError(t, err)
	assert.Equal(t, []string{"r-a1", "r-golden"}, builds)
}

func TestNothingDependsOnAMissingOrDamagedBase(t *testing.T) {
	dir := t.TempDir()
	store := uncached(open(t, dir))
	gone, damaged, replaced := publish(t, store, "gone", "ab"), publish(t, store, "damaged", "ab"), publish(t, store, "replaced", "ab")
	require.NoError(t, store.Delete(t.Context(), "gone"))
	require.NoError(t, store.Delete(t.Context(), "replaced"))
	publish(t, store, "replaced", "ba")
	flip(t, filepath.Join(dir, "damaged", "image", "pages.img"), 0)
	for i, base := range []string{"", gone, damaged, replaced, "../damaged@nonsense"} {
		name := fmt.Sprint("a", i)
		assert.Empty(t, publish(t, store, name, "abX", base), base)
		assertHolds(t, store, name, "abX")
	}
}

func TestADeletedBaseIsHiddenUntilTheLastThatNeedsItGoes(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	store := uncached(open(t, dir))
	first := publish(t, store, "golden", "abc")
	publish(t, store, "a1", "abX", first)
	require.NoError(t, store.Delete(ctx, "golden"))
	_, err := store.Load(ctx, "golden")
	require.ErrorIs(t, err, snapshot.ErrNotFound)
	publish(t, store, "b1", "deY", publish(t, store, "golden", "def"))

	store = uncached(open(t, dir))
	assertHolds(t, store, "a1", "abX")
	assertHolds(t, store, "b1", "deY")
	assert.Equal(t, first, publish(t, store, "a2", "aZc", first))
	require.NoError(t, store.Delete(ctx, "a1"))
	assertHolds(t, store, "a2", "aZc")
	require.NoError(t, store.Delete(ctx, "a2"))
	assert.Empty(t, namesIn(t, dir, ".bases"))

	require.NoError(t, store.Delete(ctx, "golden"))
	require.NoError(t, os.Rename(filepath.Join(dir, "b1"), filepath.Join(dir, ".staging", "as-a-crash-leaves-it")))
	require.Len(t, namesIn(t, dir, ".bases"), 1)
	open(t, dir)
	assert.Empty(t, namesIn(t, dir, ".bases"))
}

func TestAWriterKeepsItsBase(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	store := uncached(open(t, dir))
	golden := publish(t, store, "golden", "abc")
	kept, _, err := sealPages(store, "kept", "abX", golden)
	require.NoError(t, err)
	dropped, _, err := sealPages(store, "dropped", "abY", golden)
	require.NoError(t, err)
	require.NoError(t, store.Delete(ctx, "golden"))
	require.NoError(t, kept.Publish(ctx))
	assertHolds(t, store, "kept", "abX")
	require.NoError(t, store.Delete(ctx, "kept"))
	require.NoError(t, dropped.Discard())
	assert.Empty(t, namesIn(t, dir, ".bases"))
	assert.Empty(t, namesIn(t, dir, ".staging"))
}

func TestDamageIsNamedAndRepairingItRestoresTheSnapshot(t *testing.T) {
	for want, file := range map[string]string{
		"snapshot a1: it is damaged: pages.img.zst does not match its checksum": "a1/delta/pages.img.zst",
		"snapshot a1: it is damaged: manifest.json does not match its checksum": "a1/manifest.json",
		"its base golden: it is damaged: pages.img does not match its checksum": "golden/image/pages.img",
	} {
		dir := t.TempDir()
		store := uncached(open(t, dir))
		golden := publish(t, store, "golden", "abc")
		publish(t, store, "a1", "abX", golden)
		flip(t, filepath.Join(dir, file), 20)
		_, err := store.Load(t.Context(), "a1")
		require.ErrorIs(t, err, snapshot.ErrDamaged)
		require.ErrorContains(t, err, want)

		require.NoError(t, open(t, dir).Delete(t.Context(), "golden"))
		store = open(t, dir)
		if filepath.Base(file) == "pages.img" {
			file = filepath.Join(".bases", golden, "image", "pages.img")
		}
		flip(t, filepath.Join(dir, file), 20)
		assertHolds(t, store, "a1", "abX")
	}
}

func TestDamageToWhatADifferenceDoesNotUseIsHarmless(t *testing.T) {
	dir := t.TempDir()
	store := uncached(open(t, dir))
	publish(t, store, "a1", "abX", publish(t, store, "golden", "abc"))
	flip(t, filepath.Join(dir, "golden", "image", "pages.img"), 2*pageBytes)
	require.NoError(t, os.Truncate(filepath.Join(dir, "golden", "manifest.json"), 10))
	store = uncached(open(t, dir))
	assertHolds(t, store, "a1", "abX")
	require.NoError(t, store.Delete(t.Context(), "golden"))
	assertHolds(t, store, "a1", "abX")

	require.NoError(t, os.RemoveAll(filepath.Join(dir, ".bases")))
	_, err := open(t, dir).Load(t.Context(), "a1")
	assert.ErrorContains(t, err, "it is damaged: its base golden is missing")
}

func TestTheCheckpointBecomesTheCachedImageAndABadOneIsRemade(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	writer, snap, err := sealPages(store, "a1", "abX", publish(t, store, "golden", "abc"))
	require.NoError(t, err)
	written, err := os.Stat(filepath.Join(snap.ImageDir(), "pages.img"))
	require.NoError(t, err)
	require.NoError(t, writer.Publish(t.Context()))
	path := assertHolds(t, open(t, dir), "a1", "abX")
	cached, err := os.Stat(path)
	require.NoError(t, err)
	assert.True(t, os.SameFile(written, cached))

	flip(t, path, 0)
	assertHolds(t, store, "a1", "abX")
	flip(t, path, 0)
	store = open(t, dir)
	assertHolds(t, store, "a1", "abX")
	require.NoError(t, os.Truncate(path, 0))
	assertHolds(t, store, "a1", "abX")
	require.NoError(t, store.Delete(t.Context(), "a1"))
	assert.NoFileExists(t, path)
}

func TestTheCacheDropsTheLeastRecentlyUsedImageThatIsNotInUse(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	store.CacheImages(2 * pageBytes)
	publish(t, store, "a", "a", "")
	publish(t, store, "b", "b", "")
	assertHolds(t, store, "a", "a")
	publish(t, store, "c", "c", "")
	assert.Equal(t, []string{"a", "c"}, namesIn(t, dir, ".images"))

	var releases []func()
	for _, name := range []string{"a", "b", "c"} {
		_, release, err := store.Acquire(t.Context(), name)
		require.NoError(t, err)
		releases = append(releases, release)
	}
	publish(t, store, "d", "d", "")
	assert.Equal(t, []string{"a", "b", "c"}, namesIn(t, dir, ".images"))
	releases[1]()
	assert.Equal(t, []string{"a", "c"}, namesIn(t, dir, ".images"))

	open(t, dir).CacheImages(pageBytes)
	assert.Len(t, namesIn(t, dir, ".images"), 1)
}

func TestActorsComeAndGoWhileTheirBaseIsDeleted(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	store := uncached(open(t, dir))
	golden := publish(t, store, "golden", "abcd")
	var group errgroup.Group
	for actor := range 8 {
		group.Go(func() error {
			for round := range 5 {
				name, letters := fmt.Sprint("a", actor, "-", round), fmt.Sprint("dca", actor, round)
				writer, _, err := sealPages(store, name, letters, golden)
				require.NoError(t, err)
				require.NoError(t, writer.Publish(ctx))
				if actor == 0 && round == 1 {
					require.NoError(t, store.Delete(ctx, "golden"))
				}
				assertHolds(t, store, name, letters)
				require.NoError(t, store.Delete(ctx, name))
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	for _, own := range []string{".bases", ".images", ".staging"} {
		assert.Empty(t, namesIn(t, dir, own), own)
	}
}
