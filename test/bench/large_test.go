package bench_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/test/fixture/baseline"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// rewrite changes 8 MiB of the ballast, and reads all of it.
const rewrite = "/ballast?rewrite=8"

// warmMemory writes and removes a file that is larger than a checkpoint. A hypervisor may take back memory that has been free for a
// few seconds. Its next use then costs about 1 ms for each MiB, which is three times the checkpoint's own work.
func warmMemory(b *testing.B) {
	file, err := os.CreateTemp(b.TempDir(), "")
	require.NoError(b, err)
	block := make([]byte, 1<<20)
	for range 1280 {
		_, err := file.Write(block)
		require.NoError(b, err)
	}
	require.NoError(b, errors.Join(file.Close(), os.Remove(file.Name())))
}

// bareCheckpoint times `runsc checkpoint` of a pod that has done the same work. The pod is left running, so that its teardown is not counted.
func bareCheckpoint(b *testing.B, p *baseline.Pod) float64 {
	probe := readyz.Probe{HTTP: &readyz.HTTPGet{Port: 8080, Path: rewrite}, Timeout: rig.Patience}
	require.NoError(b, readyz.Call(b.Context(), readyz.Check{Probe: probe, Target: readyz.Target{Dial: p.Dial}}))
	image := b.TempDir()
	defer os.RemoveAll(image)
	warmMemory(b)
	return millisecondsOf(func() { require.NoError(b, p.Runsc("checkpoint", "--leave-running", "--image-path", image, p.IDs[0])) })
}

// BenchmarkLargeActor suspends and resumes an actor with 1 GiB of random data in its memory.
func BenchmarkLargeActor(b *testing.B) {
	const rounds, pauses = 7, "sluice_worker_pause_seconds_sum"
	s := goServer()
	s.command = append(s.command, "-ballast", "1024")
	small, large, p := newFleetOf(b, goServer(), 1), newFleetOf(b, s, 1), newBaseline(b, s).NewPod()
	require.NoError(b, p.Restore())
	defer p.Remove()
	suspend := func(f *fleet) {
		_, _, err := f.client.Suspend(b.Context(), v1alpha1.DefaultNamespace, "a1")
		require.NoError(b, err)
	}
	require.NoError(b, small.start("a1"))
	var bare, paused, suspends []float64
	var smallResumes, largeResumes wakes
	for range rounds {
		require.NoError(b, large.start("a1"))
		large.awaitStock()
		bare = append(bare, bareCheckpoint(b, p))
		status, digest := large.daemon.Get("a1", rewrite)
		require.Equal(b, http.StatusOK, status, digest)
		before := large.daemon.Metric(pauses)
		warmMemory(b)
		suspends = append(suspends, millisecondsOf(func() { suspend(large) }))
		paused = append(paused, (large.daemon.Metric(pauses)-before)*1000)

		suspend(small)
		large.awaitStock()
		smallResumes.measure(small, "a1", "EmptySandbox")
		small.awaitStock()
		largeResumes.measure(large, "a1", "EmptySandbox")
		_, restored := large.daemon.Get("a1", "/ballast")
		require.Equal(b, digest, restored)
		require.NoError(b, large.remove("a1"))
	}
	ratio, text := ratioOf(largeResumes.total, smallResumes.total)
	verdict(b, "A resume of an actor with 1 GiB of memory, against a small one's", text, "at most 2", ratio <= 2)
	ratio, text = ratioOf(paused, bare)
	verdict(b, "Its pause for a suspend after 8 MiB changed, against `runsc checkpoint`",
		fmt.Sprintf("%s; the whole call %.0f ms", text, percentile(suspends, 50)), "at most 1.3", ratio <= 1.3)
	b.Logf("pauses %.0f ms, and runsc's %.0f ms", paused, bare)
	b.Logf("large, %s; small, %s", &largeResumes, &smallResumes)
}
