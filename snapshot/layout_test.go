package snapshot_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

// Workers of two releases share a bucket during an upgrade, so these names are part of the format.
func TestTheLayoutOnDiskAndInTheBucket(t *testing.T) {
	server, first, second := startS3(t), t.TempDir(), t.TempDir()
	store := share(t, server, first, 1<<20)
	artifacts, err := store.NewArtifacts(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(artifacts.Dir, "skill"), nil, 0o600))
	require.NoError(t, seal(t, store, "golden", artifacts).Publish(t.Context()))
	golden, err := store.Load(t.Context(), "golden")
	require.NoError(t, err)
	publish(t, store, "a1", "abc", golden.Base())
	assertHolds(t, share(t, server, second, 1<<20), "a1", "abc")

	random := regexp.MustCompile(`[0-9a-f]{64}|([0-9a-f]{16}\.)?[A-Z2-7]{26}`)
	general := func(names []string) []string {
		for i, name := range names {
			names[i] = random.ReplaceAllString(name, "ID")
		}
		return names
	}
	assert.ElementsMatch(t, []string{
		"team/a/artifacts/ID/copies/ID/offered",
		"team/a/artifacts/ID/copies/ID/set.sha256",
		"team/a/artifacts/ID/copies/ID/set.tar",
		"team/a/artifacts/ID/holders/golden",
		"team/a/bases/golden@ID/copies/ID/image/pages.img",
		"team/a/bases/golden@ID/copies/ID/manifest.json",
		"team/a/bases/golden@ID/copies/ID/manifest.sha256",
		"team/a/bases/golden@ID/copies/ID/offered",
		"team/a/bases/golden@ID/holders/a1",
		"team/a/bases/golden@ID/holders/golden",
		"team/a/snapshots/a1/delta/pages.img.zst",
		"team/a/snapshots/a1/holds/bases/golden@ID",
		"team/a/snapshots/a1/manifest.json",
		"team/a/snapshots/a1/manifest.sha256",
		"team/a/snapshots/golden/artifacts.hold",
		"team/a/snapshots/golden/holds/artifacts/ID",
		"team/a/snapshots/golden/holds/bases/golden@ID",
		"team/a/snapshots/golden/manifest.json",
		"team/a/snapshots/golden/manifest.sha256",
	}, general(objects(t, server, "")))
	for dir, own := range map[string][]string{first: {".encrypted/a1", ".encrypted/golden"}, second: nil} {
		assert.ElementsMatch(t, append([]string{
			".artifacts/ID/artifacts.hold", ".artifacts/ID/skill", ".images/a1/pages.img",
			"a1/delta/pages.img.zst", "a1/manifest.json", "a1/manifest.sha256", "a1/shared",
			"golden/artifacts.hold", "golden/image/pages.img", "golden/manifest.json", "golden/manifest.sha256", "golden/shared",
		}, own...), general(slices.Collect(maps.Keys(contents(t, dir)))))
	}
}

// BenchmarkAcquire measures the store's share of an activation whose snapshot is cached.
func BenchmarkAcquire(b *testing.B) {
	store, err := snapshot.Open(b.TempDir())
	require.NoError(b, err)
	writer, _, err := sealPages(store, "a1", "abc", "")
	require.NoError(b, err)
	benchmarkAcquire(b, store, writer)
}

func benchmarkAcquire(b *testing.B, store *snapshot.Store, writer *snapshot.Writer) {
	require.NoError(b, writer.Publish(b.Context()))
	loop(b, func() {
		_, release, err := store.Acquire(b.Context(), writer.Name())
		if err != nil {
			b.Fatal(err)
		}
		release()
	})
}
