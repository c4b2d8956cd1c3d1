package snapshot_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot"
)

// putTree stores a chunk of pages for each letter. The chunks are also the tree's listing.
func putTree(t testing.TB, store *snapshot.Store, holder, letters string) snapshot.Tree {
	t.Helper()
	writer, err := store.NewChunkWriter(holder, "team")
	require.NoError(t, err)
	var listing []snapshot.ChunkID
	for _, letter := range letters {
		id, err := writer.Put(pages(string(letter)))
		require.NoError(t, err)
		listing = append(listing, id)
	}
	tree, err := writer.Finish(listing)
	require.NoError(t, err)
	return tree
}

func manifestWith(own snapshot.Tree, layers ...snapshot.Tree) snapshot.Manifest {
	return snapshot.Manifest{Containers: []snapshot.Container{{Name: "app", Workspace: &snapshot.Workspace{Layers: layers, Own: own}}}}
}

// sealFiles seals a snapshot of files, and of memory unless that is "". base is as for sealPages.
func sealFiles(t testing.TB, store *snapshot.Store, name, files, memory string, base ...string) (*snapshot.Writer, *snapshot.Snapshot) {
	t.Helper()
	writer, err := store.Begin(name, nil)
	require.NoError(t, err)
	if memory != "" {
		require.NoError(t, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), pages(memory), 0o600))
	}
	for _, base := range base {
		writer.DiffAgainst(base)
	}
	var encoding errgroup.Group
	encoding.Go(writer.SealMemory)
	tree := putTree(t, store, writer.Holder(), files)
	require.NoError(t, encoding.Wait())
	snap, err := writer.Seal(manifestWith(tree))
	require.NoError(t, err)
	return writer, snap
}

func publishFiles(t testing.TB, store *snapshot.Store, name, files, memory string, base ...string) *snapshot.Snapshot {
	t.Helper()
	writer, snap := sealFiles(t, store, name, files, memory, base...)
	require.NoError(t, writer.Publish(t.Context()))
	return snap
}

func ownTree(snap *snapshot.Snapshot) snapshot.Tree { return snap.Manifest.Containers[0].Workspace.Own }

// readTree returns the chunks of a tree's listing, one after the other.
func readTree(store *snapshot.Store, holder string, tree snapshot.Tree) (content []byte, err error) {
	reader, err := store.OpenChunks(holder, tree)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for _, id := range tree.Listing {
		chunk, err := reader.Read(id, nil)
		if err != nil {
			return nil, err
		}
		content = append(content, chunk...)
	}
	return content, nil
}

func assertHasFiles(t *testing.T, store *snapshot.Store, name, letters string) *snapshot.Snapshot {
	t.Helper()
	snap, release, err := store.AcquireFiles(t.Context(), name)
	require.NoError(t, err)
	defer release()
	content, err := readTree(store, snap.Holder(), ownTree(snap))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(pages(letters), content), "%s does not have the files %s", name, letters)
	return snap
}

// packOf returns the path of the one pack of a snapshot.
func packOf(t *testing.T, dir, name string) string {
	packs := namesIn(t, dir, name, "packs")
	require.Len(t, packs, 1)
	return filepath.Join(dir, name, "packs", packs[0])
}

// corrupt changes a byte of a pack's first chunk, under all the pack's names.
func corrupt(t *testing.T, path string) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content[10] ^= 1
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func TestSnapshotsSharePacksUntilTheLastIsDeleted(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	store := open(t, dir)
	first, _ := sealFiles(t, store, "a1", "abcdefgh", "m", "")
	require.NoError(t, first.Publish(ctx))
	assert.InDelta(t, 9*pageBytes, first.StoredBytes(), pageBytes)
	assert.Equal(t, filepath.Join(dir, "a1"), first.Holder())
	second, _ := sealFiles(t, store, "a2", "abcdefgX", "m", "")
	require.NoError(t, second.Publish(ctx))
	assert.InDelta(t, 2*pageBytes, second.StoredBytes(), pageBytes)
	discarded, _ := sealFiles(t, store, "a3", "abcdefYZ", "")
	require.NoError(t, discarded.Discard())
	assert.Len(t, namesIn(t, dir, ".packs"), 2)

	store = open(t, dir)
	require.NoError(t, store.Delete(ctx, "a1"))
	assertHolds(t, store, "a2", "m")
	assertHasFiles(t, store, "a2", "abcdefgX")
	assert.True(t, store.HasLocal("a2"))
	require.NoError(t, store.Delete(ctx, "a2"))
	assert.False(t, store.HasLocal("a2"))
	assert.False(t, store.HasLocal(".packs"))
	assert.Empty(t, namesIn(t, dir, ".packs"))
}

func TestASnapshotWithoutMemoryIsNeverABase(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	for name, base := range map[string][]string{"plain": nil, "against": {publish(t, store, "golden", "abc")}} {
		publishFiles(t, store, name, "ab", "", base...)
		snap, err := store.Load(t.Context(), name)
		require.NoError(t, err)
		assert.False(t, snap.Manifest.HasMemory())
		assert.Empty(t, snap.Base())
		assert.Equal(t, []string{"manifest.json", "manifest.sha256", "packs"}, namesIn(t, dir, name))
	}
	assert.Empty(t, namesIn(t, dir, ".images"))
}

func TestSealRefusesTreesThatItsHolderLacksOrThatAreMalformed(t *testing.T) {
	store, layerDir := open(t, t.TempDir()), t.TempDir()
	layer := putTree(t, store, layerDir, "ab")
	writer, err := store.Begin("a1", nil)
	require.NoError(t, err)
	own := putTree(t, store, writer.Holder(), "c")
	_, err = writer.Seal(manifestWith(own, layer))
	require.ErrorContains(t, err, "pack "+layer.Packs[0].ID+" is missing")

	for want, tree := range map[string]snapshot.Tree{
		"is not the ID of a pack": {Packs: []snapshot.Pack{{ID: "ab" + strings.Repeat("/..", 20) + "ab", Size: 1}}},
		"cannot have -1 bytes":    {Packs: []snapshot.Pack{{ID: own.Packs[0].ID, Size: -1}}},
		"a listing and no packs":  {Listing: own.Listing},
	} {
		_, err = writer.Seal(manifestWith(own, tree))
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, store.HoldPacks(layerDir, writer.Holder(), tree), want)
		_, err = store.OpenChunks(layerDir, tree)
		require.ErrorContains(t, err, want)
	}
	_, err = writer.Seal(snapshot.Manifest{Position: snapshot.Position{Actor: "../a"}})
	require.ErrorContains(t, err, "the actor of its position")

	for range 2 {
		require.NoError(t, store.HoldPacks(layerDir, writer.Holder(), layer))
	}
	require.NoError(t, store.ReleasePacks(layerDir))
	snap, err := writer.Seal(manifestWith(own, layer))
	require.NoError(t, err)
	content, err := readTree(store, snap.Holder(), layer)
	require.NoError(t, err)
	assert.Equal(t, pages("ab"), content)
}

func TestAHiddenBaseKeepsNoPacks(t *testing.T) {
	dir := t.TempDir()
	store := uncached(open(t, dir))
	golden := publishFiles(t, store, "golden", "gh", "abc")
	publish(t, store, "a1", "abX", golden.Base())
	require.NoError(t, store.Delete(t.Context(), "golden"))
	assert.Empty(t, namesIn(t, dir, ".packs"))

	// A crash before the release leaves the hidden base with its links.
	putTree(t, store, filepath.Join(dir, ".bases", golden.Base()), "gh")
	store = open(t, dir)
	assert.Empty(t, namesIn(t, dir, ".packs"))
	assertHolds(t, store, "a1", "abX")
}

func TestFilesOutliveTheirMemoryAndItsBase(t *testing.T) {
	for _, lost := range []string{"a1/delta", "golden"} {
		dir := t.TempDir()
		store := uncached(open(t, dir))
		publishFiles(t, store, "a1", "fg", "abX", publish(t, store, "golden", "abc"))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, lost)))
		_, err := store.Load(t.Context(), "a1")
		require.ErrorIs(t, err, snapshot.ErrDamaged)
		assertHasFiles(t, store, "a1", "fg")
		_, _, err = store.AcquireFiles(t.Context(), "a2")
		require.ErrorIs(t, err, snapshot.ErrNotFound)
	}
}

func TestATruncatedPackIsDamageAndItsChunksAreStoredAgain(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	publishFiles(t, store, "a1", "ab", "m")
	assertHolds(t, store, "a1", "m")
	require.NoError(t, os.Truncate(packOf(t, dir, "a1"), pageBytes))
	_, err := store.Load(t.Context(), "a1")
	require.ErrorIs(t, err, snapshot.ErrDamaged)
	require.ErrorContains(t, err, "has 4096 bytes and should have")
	_, _, err = store.AcquireFiles(t.Context(), "a1")
	require.ErrorIs(t, err, snapshot.ErrDamaged)
	require.NotErrorIs(t, err, snapshot.ErrNotFound)

	publishFiles(t, store, "a2", "ab", "")
	assertHasFiles(t, store, "a2", "ab")
}

func TestAStoreWorksAndSharesAgainAfterABackupThatLostItsHardLinks(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	store := open(t, dir)
	publishFiles(t, store, "a1", "abc", "")
	publishFiles(t, store, "a2", "abc", "")
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))

	store = open(t, copied)
	before := assertHasFiles(t, store, "a1", "abc")
	assert.Equal(t, ownTree(before), ownTree(publishFiles(t, store, "a3", "abc", "")))
	for _, name := range []string{"a1", "a3", "a2"} {
		assertHasFiles(t, store, name, "abc")
		require.NoError(t, store.Delete(t.Context(), name))
	}
	assert.Empty(t, namesIn(t, copied, ".packs"))
}

func TestACrashLeavesNoPackBehind(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	kept := publishFiles(t, store, "kept", "ab", "")
	sealFiles(t, store, "unpublished", "abcd", "")
	publishFiles(t, store, "half-deleted", "ef", "")
	require.NoError(t, os.Rename(filepath.Join(dir, "half-deleted"), filepath.Join(dir, ".staging", "as-a-crash-leaves-it")))
	unfinished, err := store.NewChunkWriter(t.TempDir(), "team")
	require.NoError(t, err)
	_, err = unfinished.Put(pages("g"))
	require.NoError(t, err)

	store = open(t, dir)
	assert.Equal(t, []string{ownTree(kept).Packs[0].ID}, namesIn(t, dir, ".packs"))
	assert.Empty(t, namesIn(t, dir, ".staging"))
	assertHasFiles(t, store, "kept", "ab")
}

func TestTheFilesOfTheFormat4FixtureAreRead(t *testing.T) {
	store := open(t, fixture(t, 4))
	snap := assertHasFiles(t, store, "actor", "ab")
	layer := snap.Manifest.Containers[0].Workspace.Layers[0]
	content, err := readTree(store, snap.Holder(), layer)
	require.NoError(t, err)
	assert.Equal(t, strings.Repeat("golden ", 100), string(content))
	assert.Equal(t, snapshot.Position{Actor: "actor", Generation: 1, Epoch: 2, Sequence: 3}, snap.Manifest.Position)
	assert.Equal(t, ownTree(snap), putTree(t, store, t.TempDir(), "ab"), "chunks keep their IDs")
}
