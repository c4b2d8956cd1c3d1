package bench_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/baseline"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const activationRounds = 41

// awaitStock waits until the daemon has made all that it keeps for one spare, and has removed what it is done with.
func (f *fleet) awaitStock() {
	f.Eventually("the stock is full", func() bool {
		full := rig.StockOfOneSpare
		full.EmptySandboxes = int(f.daemon.Metric("sluice_worker_wanted_empty_sandboxes"))
		return f.daemon.Stock() == full
	})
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
		tunedBase := s.on(b, rig.Runsc())
		var bare, tuned []float64
		var fresh, resumed wakes
		for range activationRounds {
			f.awaitStock()
			bare, tuned = append(bare, base.Time()), append(tuned, tunedBase.Time())
			f.round(&fresh, &resumed)
		}
		speedUp := func(w wakes, p float64) float64 { return percentile(bare, p) / percentile(w.total, p) }
		measured := func(w wakes) string {
			return fmt.Sprintf("p50 %.1f times (%.1f and %.0f ms), p95 %.1f times (%.1f and %.0f ms)",
				speedUp(w, 50), percentile(w.total, 50), percentile(bare, 50), speedUp(w, 95), percentile(w.total, 95), percentile(bare, 95))
		}
		verdict(b, "First request to a new actor, with a spare: "+s.name, measured(fresh),
			"p50 at least 22 times faster", speedUp(fresh, 50) >= 22)
		verdict(b, "First request to a suspended actor: "+s.name, measured(resumed), "p50 at least 4 times faster", speedUp(resumed, 50) >= 4)
		b.Logf("%s with the tuned runsc alone: p50 %.0f ms, p95 %.0f ms", s.name, percentile(tuned, 50), percentile(tuned, 95))
		b.Logf("%s with a spare, %s", s.name, &fresh)
		b.Logf("%s suspended, %s", s.name, &resumed)
		bars = append(bars,
			bar{s.name + ": runsc alone", bare, true}, bar{s.name + ": tuned runsc alone", tuned, true},
			bar{s.name + ": suspended actor", resumed.total, false}, bar{s.name + ": new actor, with a spare", fresh.total, false})
	}
	drawChart(b, bars)
}

// burstOf times the restore of many pods at once.
func (f *fleet) burstOf(base *baseline.Baseline, count int) float64 {
	pods := make([]*baseline.Pod, count)
	for i := range pods {
		pods[i] = base.NewPod()
	}
	defer time.Sleep(time.Second) // The kernel takes namespaces apart in the background.
	defer f.forEach("", count, 8, func(index string) error {
		i, err := strconv.Atoi(index)
		pods[i].Remove()
		return err
	})
	return millisecondsOf(func() {
		var all errgroup.Group
		for _, p := range pods {
			all.Go(p.Restore)
		}
		require.NoError(f.b, all.Wait())
	})
}

// start creates an actor, and returns at its first answer.
func (f *fleet) start(name string) error {
	if err := f.create(name, v1alpha1.StateRunning); err != nil {
		return err
	}
	return f.ask(name)
}

// BenchmarkBurst starts many actors at once with nothing made ahead of time.
func BenchmarkBurst(b *testing.B) {
	const actors, rounds = 50, 5
	for _, s := range servers(b) {
		f, base, tunedBase := newFleetOf(b, s, 0), newBaseline(b, s), s.on(b, rig.Runsc())
		var bare, tuned, sluice []float64
		for range rounds {
			bare, tuned = append(bare, f.burstOf(base, actors)), append(tuned, f.burstOf(tunedBase, actors))
			sluice = append(sluice, millisecondsOf(func() { f.forEach("a", actors, actors, f.start) }))
			f.forEach("a", actors, 8, f.remove)
			time.Sleep(time.Second)
		}
		rate := func(samples []float64) float64 { return actors * 1000 / percentile(samples, 50) }
		ratio := rate(sluice) / rate(bare)
		verdict(b, fmt.Sprintf("%d new actors at once, no spares: %s", actors, s.name),
			fmt.Sprintf("%.2f times (%.1f and %.1f a second; the tuned runsc alone %.1f), none failed", ratio, rate(sluice), rate(bare), rate(tuned)),
			"at least 2.5 times the rate", ratio >= 2.5)
	}
}
