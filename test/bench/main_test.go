// Package bench_test measures the speed targets on real gVisor. Each benchmark does its own rounds, in turns with its
// baseline, so run them with -benchtime 1x, as `make bench` does.
package bench_test

import (
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/measure"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var verdict, percentile, millisecondsOf = measure.Verdict, measure.Percentile, measure.Milliseconds
