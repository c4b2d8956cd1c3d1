package bench_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/e2bsdk"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// BenchmarkE2B times E2B's SDK, in a program that is already running, from Sandbox.create to a first command's output.
func BenchmarkE2B(b *testing.B) {
	f := &fleet{Rig: rig.New(b), b: b}
	f.daemon = f.Serve("--api", "127.0.0.1:0")
	f.Apply(rig.E2BTemplate(b))
	f.Await("sandboxtemplate/base", "Ready")
	base := newBaseline(b, goServer())

	program := e2bsdk.Client{URL: f.daemon.API, Key: strings.TrimSpace(f.Must("key", "create", "bench"))}.Command(b, "testdata/e2b/first.mjs")
	program.Stderr = os.Stderr
	rounds, err := program.StdinPipe()
	require.NoError(b, err)
	times, err := program.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, program.Start())

	bare, created, printed := make([]float64, activationRounds), make([]float64, activationRounds), make([]float64, activationRounds)
	for i := range activationRounds {
		f.awaitStock()
		bare[i] = base.Time()
		f.awaitStock()
		_, err := fmt.Fprintln(rounds)
		require.NoError(b, err)
		_, err = fmt.Fscanln(times, &created[i], &printed[i])
		require.NoError(b, err)
	}
	require.NoError(b, rounds.Close())
	require.NoError(b, program.Wait())

	ratio := percentile(printed, 50) / percentile(bare, 50)
	verdict(b, "From E2B's `Sandbox.create` to a first command's output, with a spare, against the baseline",
		fmt.Sprintf("p50 %.2f times (%.1f and %.0f ms), p95 %.1f and %.0f ms; create alone p50 %.1f ms",
			ratio, percentile(printed, 50), percentile(bare, 50), percentile(printed, 95), percentile(bare, 95), percentile(created, 50)),
		"at most 0.25 at p50", ratio <= 0.25)
}
