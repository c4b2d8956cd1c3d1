// Package bench_test measures the speed targets on real gVisor. Each benchmark does its own rounds, in turns with its
// baseline, so run them with -benchtime 1x, as `make bench` does.
package bench_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// verdict prints one row of the results. A missed target is a result and not a failure, as a busy machine can cause one.
func verdict(b *testing.B, measure, measured, target string, met bool) {
	b.ReportMetric(0, "ns/op")
	outcome := "met"
	if !met {
		outcome = "MISSED"
	}
	fmt.Printf("| %s | %s | %s | %s |\n", measure, measured, target, outcome)
}

// percentile returns the sample of the nearest rank, for p from 0 to 100.
func percentile(samples []float64, p float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return sorted[max(0, int(math.Ceil(p/100*float64(len(sorted))))-1)]
}
