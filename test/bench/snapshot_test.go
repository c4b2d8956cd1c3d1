package bench_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// BenchmarkSnapshotBytes compares what the store keeps of an actor with the checkpoint that runsc wrote, and times the
// suspend, and the resume with and without a cached image.
func BenchmarkSnapshotBytes(b *testing.B) {
	const rounds, heldMiB, rewrittenMiB = 7, 256, 8
	r := rig.New(b)
	d := r.Serve()
	r.Apply(rig.Template("coder", fmt.Sprintf(`-ballast, "%d"`, heldMiB), "spares: 0"))
	get := func(actor, path string) string {
		status, body := d.Get(actor, path)
		require.Equal(b, http.StatusOK, status, body)
		return body
	}

	var shares, sizes, suspends, cached, rebuilt []float64
	for round := range rounds {
		actor := fmt.Sprint("a", round)
		r.Must("create", actor, "--from", "sandboxtemplate/coder")
		digest := get(actor, fmt.Sprint("/ballast?rewrite=", rewrittenMiB))
		suspends = append(suspends, millisecondsOf(func() { r.Must("suspend", actor) }))
		stored, checkpoint := snapshotBytes(b, filepath.Join(r.StateDir, "snapshots", r.Status("actor/"+actor).Snapshot))
		shares, sizes = append(shares, 100*stored/checkpoint), append(sizes, stored/(1<<20))
		cached = append(cached, millisecondsOf(func() { get(actor, "/") }))

		r.Must("suspend", actor)
		require.NoError(b, os.RemoveAll(filepath.Join(r.StateDir, "snapshots", ".images", r.Status("actor/"+actor).Snapshot)))
		rebuilt = append(rebuilt, millisecondsOf(func() { get(actor, "/") }))
		require.Equal(b, digest, get(actor, "/ballast"))
		r.Must("delete", "--wait", "actor/"+actor)
	}
	verdict(b, fmt.Sprintf("Bytes stored for a %d MiB actor of random data that rewrote %d MiB", heldMiB, rewrittenMiB),
		fmt.Sprintf("p50 %.1f%% (%.1f MiB), p95 %.1f%%; p50 of a suspend %.0f ms, of a resume %.0f ms, or %.0f ms with no cached image",
			percentile(shares, 50), percentile(sizes, 50), percentile(shares, 95), percentile(suspends, 50), percentile(cached, 50), percentile(rebuilt, 50)),
		"≤ 6% of runsc's checkpoint", percentile(shares, 95) <= 6)
}

func snapshotBytes(b *testing.B, dir string) (stored, checkpoint float64) {
	require.NoError(b, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			stored += float64(info.Size())
		}
		return err
	}))
	text, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
	require.NoError(b, err)
	var manifest snapshot.Manifest
	require.NoError(b, json.Unmarshal(text, &manifest))
	return stored, float64(manifest.Size())
}
