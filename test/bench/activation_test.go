package bench_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const activationRounds = 41

// awaitStock waits until the daemon has made all that it keeps for one spare, and has removed what it is done with.
func (f *fleet) awaitStock() {
	f.Eventually("the stock is full", func() bool { return f.daemon.Stock() == rig.StockOfOneSpare })
	time.Sleep(150 * time.Millisecond)
}

func (f *fleet) ask(name string) error {
	status, body, err := f.daemon.Send(name, "/")
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %s", name, status, body)
	}
	return err
}

// wakes gathers the times of first requests through the router, in milliseconds, and those of their steps.
type wakes struct {
	total []float64
	names []string
	steps map[string][]float64
}

func (w *wakes) measure(f *fleet, name, headStart string) {
	f.awaitStock()
	w.total = append(w.total, millisecondsOf(func() { require.NoError(f.b, f.ask(name)) }))
	obj, err := f.client.Get(f.b.Context(), v1alpha1.KindActor, v1alpha1.DefaultNamespace, name)
	require.NoError(f.b, err)
	timing := obj.(*v1alpha1.Actor).Status.LastActivation
	require.Equal(f.b, headStart, timing.HeadStart)
	if w.steps == nil {
		w.steps = map[string][]float64{}
	}
	for _, step := range timing.Steps {
		if !slices.Contains(w.names, step.Name) {
			w.names = append(w.names, step.Name)
		}
		w.steps[step.Name] = append(w.steps[step.Name], float64(step.Microseconds)/1000)
	}
}

func (w *wakes) String() (text string) {
	for _, name := range w.names {
		text += fmt.Sprintf(" %s %.1f", name, percentile(w.steps[name], 50))
	}
	return "median ms by step:" + text
}

// round measures a new actor's first request, and then its first after a suspend.
func (f *fleet) round(fresh, resumed *wakes) {
	require.NoError(f.b, f.create("new", v1alpha1.StateSuspended))
	fresh.measure(f, "new", "Spare")
	_, _, err := f.client.Suspend(f.b.Context(), v1alpha1.DefaultNamespace, "new")
	require.NoError(f.b, err)
	resumed.measure(f, "new", "EmptySandbox")
	require.NoError(f.b, f.remove("new"))
}

// BenchmarkActivation times first requests against the baseline, and draws the chart of the manual.
func BenchmarkActivation(b *testing.B) {
	var bars []bar
	for _, s := range servers(b) {
		f, base := newFleetOf(b, s, 1), newBaseline(b, s)
		var bare []float64
		var fresh, resumed wakes
		for range activationRounds {
			f.awaitStock()
			bare = append(bare, base.restore())
			f.round(&fresh, &resumed)
		}
		speedUp := func(w wakes, p float64) float64 { return percentile(bare, p) / percentile(w.total, p) }
		measured := func(w wakes) string {
			return fmt.Sprintf("p50 %.1f times (%.1f and %.0f ms), p95 %.1f times (%.1f and %.0f ms)",
				speedUp(w, 50), percentile(w.total, 50), percentile(bare, 50), speedUp(w, 95), percentile(w.total, 95), percentile(bare, 95))
		}
		verdict(b, "First request to a new actor, with a spare: "+s.name, measured(fresh),
			"at least 15 and 8 times faster", speedUp(fresh, 50) >= 15 && speedUp(fresh, 95) >= 8)
		verdict(b, "First request to a suspended actor: "+s.name, measured(resumed), "p50 at least 2 times faster", speedUp(resumed, 50) >= 2)
		b.Logf("%s with a spare, %s", s.name, &fresh)
		b.Logf("%s suspended, %s", s.name, &resumed)
		bars = append(bars,
			bar{s.name + ": runsc alone", bare, true}, bar{s.name + ": suspended actor", resumed.total, false},
			bar{s.name + ": new actor, with a spare", fresh.total, false})
	}
	drawChart(b, bars)
}

// BenchmarkBurst starts many actors at once with nothing made ahead of time.
func BenchmarkBurst(b *testing.B) {
	const actors, rounds = 50, 3
	for _, s := range servers(b) {
		f, base := newFleetOf(b, s, 0), newBaseline(b, s)
		var bare, sluice []float64
		for range rounds {
			pods := make([]*pod, actors)
			for i := range pods {
				pods[i] = base.newPod()
			}
			bare = append(bare, millisecondsOf(func() {
				var all errgroup.Group
				for _, p := range pods {
					all.Go(p.restore)
				}
				require.NoError(b, all.Wait())
			}))
			f.forEach("", actors, 8, func(index string) error {
				i, err := strconv.Atoi(index)
				pods[i].remove()
				return err
			})
			time.Sleep(time.Second) // The kernel takes namespaces apart in the background.

			sluice = append(sluice, millisecondsOf(func() {
				f.forEach("a", actors, actors, func(name string) error {
					if err := f.create(name, v1alpha1.StateRunning); err != nil {
						return err
					}
					return f.ask(name)
				})
			}))
			f.forEach("a", actors, 8, f.remove)
			time.Sleep(time.Second)
		}
		rate := func(samples []float64) float64 { return actors * 1000 / percentile(samples, 50) }
		ratio := rate(sluice) / rate(bare)
		verdict(b, fmt.Sprintf("%d new actors at once, no spares: %s", actors, s.name),
			fmt.Sprintf("%.2f times (%.1f and %.1f a second), none failed", ratio, rate(sluice), rate(bare)), "at least 1.5 times the rate", ratio >= 1.5)
	}
}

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
	const running, suspended, rounds, idleFor = 200, 10_000, 20, 30 * time.Second
	f := newFleetOf(b, goServer(), 1)
	require.NoError(b, f.create("one", v1alpha1.StateRunning))
	var alone, crowded [2]wakes
	for range rounds {
		f.round(&alone[0], &alone[1])
	}

	before, available := f.daemon.Metric("process_resident_memory_bytes"), availableMiB(b)
	f.forEach("a", running-1, 4, func(name string) error {
		if err := f.create(name, v1alpha1.StateRunning); err != nil {
			return err
		}
		return f.ask(name)
	})
	f.awaitStock()
	used := f.daemon.Metric("process_cpu_seconds_total")
	time.Sleep(idleFor)
	core := (f.daemon.Metric("process_cpu_seconds_total") - used) / idleFor.Seconds()
	each := (f.daemon.Metric("process_resident_memory_bytes") - before) / (running - 1)
	verdict(b, fmt.Sprintf("The daemon's memory for each idle actor, at %d", running), fmt.Sprintf("%.0f KiB", each/1024), "at most 1 MiB", each <= 1<<20)
	verdict(b, fmt.Sprintf("The idle daemon, with %d actors", running), fmt.Sprintf("%.2f%% of a core", core*100), "under 1%", core < 0.01)
	b.Logf("the machine's memory for each idle actor, gVisor and the kernel included: %.0f MiB", (available-availableMiB(b))/(running-1))

	before = f.daemon.Metric("process_resident_memory_bytes")
	f.forEach("asleep", suspended, 64, func(name string) error { return f.create(name, v1alpha1.StateSuspended) })
	b.Logf("the daemon's memory for each suspended actor: %.1f KiB", (f.daemon.Metric("process_resident_memory_bytes")-before)/suspended/1024)
	for range 2 * rounds {
		f.round(&crowded[0], &crowded[1])
	}
	f.forEach("a", running-1, 8, f.remove)
	f.forEach("asleep", suspended, 64, f.remove)
	for range rounds {
		f.round(&alone[0], &alone[1])
	}
	for i, what := range []string{"A claim of a spare", "A resume"} {
		many, few := crowded[i].total, alone[i].total
		ratio := percentile(many, 50) / percentile(few, 50)
		verdict(b, what+" beside 200 running and 10,000 suspended actors, against one",
			fmt.Sprintf("p50 %.2f times (%.1f and %.1f ms), p95 %.1f and %.1f ms", ratio, percentile(many, 50), percentile(few, 50), percentile(many, 95), percentile(few, 95)),
			"at most 1.2", ratio <= 1.2)
		b.Logf("%s, alone: %s; crowded: %s", what, &alone[i], &crowded[i])
	}
}
