package bench_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// addFiles has the workload write random files, 100 to a directory.
func (f *fleet) addFiles(name string, count, totalBytes int) {
	for first := 0; first < count; first += 5000 {
		status, body := f.daemon.Get(name, fmt.Sprintf("/files?first=%d&count=%d&bytes=%d", first, min(count-first, 5000), totalBytes/count))
		require.Equal(f.b, http.StatusOK, status, body)
	}
}

func (f *fleet) suspend(name string) float64 {
	return millisecondsOf(func() {
		_, _, err := f.client.Suspend(f.b.Context(), v1alpha1.DefaultNamespace, name)
		require.NoError(f.b, err)
	})
}

func (f *fleet) fork(parent, name string) float64 {
	f.awaitStock()
	return millisecondsOf(func() {
		_, err := f.client.Fork(f.b.Context(), v1alpha1.DefaultNamespace, parent, name, nil)
		require.NoError(f.b, err)
		require.NoError(f.b, f.ask(name))
	})
}

// storedBytes is what the snapshots take, without the cache of their memory.
func (f *fleet) storedBytes() int64 {
	return f.DiskBytes("snapshots") - f.DiskBytes("snapshots/.images")
}

func ratioOf(with, without []float64) (ratio float64, text string) {
	a, b := percentile(with, 50), percentile(without, 50)
	return a / b, fmt.Sprintf("p50 %.2f times (%.0f and %.0f ms)", a/b, a, b)
}

// BenchmarkWorkspace compares an actor that has 1 GiB in 30,000 files with one that has none.
func BenchmarkWorkspace(b *testing.B) {
	const files, size, rounds, forks = 30_000, 1 << 30, 15, 10
	const subject = "an actor with 1 GiB in 30,000 files"
	f := newFleetOf(b, goServer(), 1)
	for _, name := range []string{"full", "empty"} {
		require.NoError(b, f.create(name, v1alpha1.StateRunning))
	}
	f.addFiles("full", files, size)
	b.Logf("the first suspend took %.0f ms", f.suspend("full"))
	f.suspend("empty")

	var fullResumes, emptyResumes wakes
	var fullSuspends, emptySuspends, growths []float64
	for range rounds {
		before := f.storedBytes()
		fullResumes.measure(f, "full", "EmptySandbox")
		f.addFiles("full", 30, 1<<20)
		f.awaitStock()
		fullSuspends = append(fullSuspends, f.suspend("full"))
		emptyResumes.measure(f, "empty", "EmptySandbox")
		f.awaitStock()
		growths = append(growths, float64(f.storedBytes()-before)/(1<<20))
		emptySuspends = append(emptySuspends, f.suspend("empty"))
	}
	ratio, text := ratioOf(fullSuspends, emptySuspends)
	verdict(b, "Suspend of "+subject+" after a change of 1 MiB, against no files", text, "at most 5 times", ratio <= 5)
	verdict(b, "What that suspend adds to the store", fmt.Sprintf("p50 %.1f MiB, at most %.1f MiB", percentile(growths, 50), percentile(growths, 100)),
		"at most 8 MiB", percentile(growths, 100) <= 8)
	ratio, text = ratioOf(fullResumes.total, emptyResumes.total)
	verdict(b, "Its resume on the same worker, against no files", text, "at most 2 times", ratio <= 2)

	// The parent runs, and changes a file before each fork.
	require.NoError(b, errors.Join(f.ask("full"), f.ask("empty")))
	filesOnDisk := func() int64 { return f.DiskBytes("workspaces", "snapshots/.packs") }
	var fullForks, emptyForks []float64
	var added int64
	for i := range forks {
		f.addFiles("full", 1, 4096)
		before := filesOnDisk()
		fullForks = append(fullForks, f.fork("full", fmt.Sprint("full", i)))
		added += filesOnDisk() - before
		emptyForks = append(emptyForks, f.fork("empty", fmt.Sprint("empty", i)))
	}
	copies := float64(added) / size
	verdict(b, "Disk for the files of ten forks of it", fmt.Sprintf("%.2f copies", copies), "at most 1.2", copies <= 1.2)
	_, text = ratioOf(fullForks[1:], emptyForks)
	slowest := percentile(fullForks[1:], 100) / percentile(emptyForks, 50)
	verdict(b, "Each fork after the first, against a fork with no files",
		fmt.Sprintf("%s, the slowest %.2f times; the first took %.0f ms", text, slowest, fullForks[0]), "at most 5 times", slowest <= 5)
}

// BenchmarkManyFiles compares 300,000 small files with 30,000, each in an actor of 256Mi under a daemon of its own.
func BenchmarkManyFiles(b *testing.B) {
	const rounds = 5
	type cost struct {
		first, peakMiB float64
		later          []float64
	}
	measure := func(files int) (c cost) {
		f := newFleet(b)
		f.Apply(strings.Replace(rig.Template("coder", ""), "      command:", "      resources: {memory: 256Mi}\n      command:", 1))
		f.Await("sandboxtemplate/coder", "Ready")
		require.NoError(b, f.create("a1", v1alpha1.StateRunning))
		f.addFiles("a1", files, files<<10)
		c.first = f.suspend("a1")
		for range rounds {
			f.addFiles("a1", 30, 1<<20)
			c.later = append(c.later, f.suspend("a1"))
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.daemon.Cmd.Process.Pid))
		require.NoError(b, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(peak, &c.peakMiB)
		require.NoError(b, errors.Join(err, f.remove("a1")))
		c.peakMiB /= 1024
		return c
	}
	few, many := measure(30_000), measure(300_000)
	later, text := ratioOf(many.later, few.later)
	first, memory := many.first/few.first, many.peakMiB/few.peakMiB
	verdict(b, "300,000 files against 30,000, at 256Mi", fmt.Sprintf(
		"the first suspend %.1f times (%.1f and %.1f s), later ones %s, the daemon's peak memory %.1f times (%.0f and %.0f MiB)",
		first, many.first/1000, few.first/1000, text, memory, many.peakMiB, few.peakMiB), "at most 12 times each", max(first, later, memory) <= 12)
}
