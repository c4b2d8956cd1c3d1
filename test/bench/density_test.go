package bench_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func availableMiB(b *testing.B) float64 {
	text, err := os.ReadFile("/proc/meminfo")
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	var kiB float64
	_, err = fmt.Sscan(rest, &kiB)
	require.NoError(b, err)
	return kiB / 1024
}

// BenchmarkDensity measures what idle actors cost, and what they do to an activation. The rounds with one actor lie
// before and after the crowded ones, so that drift counts for neither.
func BenchmarkDensity(b *testing.B) {
	const running, suspended, rounds, idleFor = 1000, 10_000, 20, 15 * time.Second
	f := newFleetOf(b, goServer(), 1)
	require.NoError(b, f.create("one", v1alpha1.StateRunning))
	var alone, crowded [2]wakes
	for range rounds {
		f.round(&alone[0], &alone[1])
	}

	before, available := f.daemon.Metric("process_resident_memory_bytes"), availableMiB(b)
	f.forEach("a", running-1, 4, f.start)
	f.awaitStock()
	time.Sleep(6 * time.Second) // The sentries give back the memory of their start.
	used := f.daemon.Metric("process_cpu_seconds_total")
	time.Sleep(idleFor)
	core := (f.daemon.Metric("process_cpu_seconds_total") - used) / idleFor.Seconds()
	each := (f.daemon.Metric("process_resident_memory_bytes") - before) / (running - 1)
	verdict(b, fmt.Sprintf("The daemon's memory for each idle actor, at %d", running), fmt.Sprintf("%.0f KiB", each/1024), "at most 1 MiB", each <= 1<<20)
	verdict(b, fmt.Sprintf("The idle daemon, with %d actors", running), fmt.Sprintf("%.2f%% of a core", core*100), "under 1% for each 200", core < 0.01*running/200)
	b.Logf("the machine's memory for each idle actor, gVisor and the kernel included: %.0f MiB", (available-availableMiB(b))/(running-1))

	before = f.daemon.Metric("process_resident_memory_bytes")
	f.forEach("asleep", suspended, 64, func(name string) error { return f.create(name, v1alpha1.StateSuspended) })
	b.Logf("the daemon's memory for each suspended actor: %.1f KiB", (f.daemon.Metric("process_resident_memory_bytes")-before)/suspended/1024)
	for range 2 * rounds {
		f.round(&crowded[0], &crowded[1])
	}
	f.forEach("a", running-1, 8, f.remove)
	f.deleteSuspended(suspended)
	for range rounds {
		f.round(&alone[0], &alone[1])
	}
	for i, what := range []string{"A claim of a spare", "A resume"} {
		many, few := crowded[i].total, alone[i].total
		ratio := percentile(many, 50) / percentile(few, 50)
		verdict(b, what+" beside 1,000 running and 10,000 suspended actors, against one",
			fmt.Sprintf("p50 %.2f times (%.1f and %.1f ms), p95 %.1f and %.1f ms", ratio, percentile(many, 50), percentile(few, 50), percentile(many, 95), percentile(few, 95)),
			"at most 1.3", ratio <= 1.3)
		b.Logf("%s, alone: %s; crowded: %s", what, &alone[i], &crowded[i])
	}
}
