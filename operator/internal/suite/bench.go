package suite

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
)

// Benchmark measures the operator's own share of a policy change and of a creation.
func Benchmark(b *testing.B, newStore NewStore) {
	b.Run("ApplyToLastUpdate/200Running", func(b *testing.B) { benchmarkPush(b, newWorld(b, newStore), 200) })
	for _, suspended := range []int{10, 10_000} {
		w := newWorld(b, newStore)
		populate := sync.OnceFunc(func() {
			w.withCoder("awake")
			w.createMany(coder, "asleep", suspended, v1alpha1.StateSuspended)
		})
		n := 0
		b.Run(fmt.Sprintf("ApplyAndWait/%dSuspended", suspended), func(b *testing.B) {
			populate()
			measure(b, func() time.Duration {
				n++
				return timed(func() { w.apply(egress("p", fmt.Sprintf("host%d.test", n))) })
			})
		})
		b.Run(fmt.Sprintf("Create/%dSuspended", suspended), func(b *testing.B) {
			populate()
			measure(b, func() time.Duration {
				defer w.remove("actor/new")
				return timed(func() { w.create(coder, "new") })
			})
		})
	}
}

func benchmarkPush(b *testing.B, w *world, actors int) {
	w.withCoder()
	w.createMany(coder, "a", actors, v1alpha1.StateRunning)
	var mu sync.Mutex
	var last time.Time
	w.worker.Inject(standin.ApplyPolicy, func(context.Context, string) error {
		mu.Lock()
		defer mu.Unlock()
		last = time.Now()
		return nil
	})
	n := 0
	measure(b, func() time.Duration {
		n++
		began := time.Now()
		w.apply(egress("p", fmt.Sprintf("host%d.test", n)))
		mu.Lock()
		defer mu.Unlock()
		return last.Sub(began)
	})
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// measure reports percentiles of what sample returns, in place of the time of a whole iteration.
func measure(b *testing.B, sample func() time.Duration) {
	var samples []time.Duration
	for b.Loop() {
		samples = append(samples, sample())
	}
	slices.Sort(samples)
	b.ReportMetric(0, "ns/op")
	for _, percentile := range []int{50, 99} {
		b.ReportMetric(samples[(len(samples)-1)*percentile/100].Seconds()*1000, fmt.Sprintf("p%d-ms", percentile))
	}
}
