package bench_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/netns"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const startRounds = 41

func millisecondsSince(begun time.Time) float64 { return time.Since(begun).Seconds() * 1000 }

// firstAnswer polls the workload as Sluice does, and returns when it says 200.
func firstAnswer(b *testing.B, dial func(context.Context, uint16) (net.Conn, error)) {
	probe := readyz.Probe{HTTP: &readyz.HTTPGet{Port: 8080, Path: "/readyz"}}
	require.NoError(b, readyz.Wait(b.Context(), readyz.Check{Probe: probe, Target: readyz.Target{Dial: dial}}))
}

// BenchmarkColdStart times a process's start to the first HTTP 200. The baseline has runsc's defaults, and its
// network is built beforehand and is not counted. Sluice's is.
func BenchmarkColdStart(b *testing.B) {
	r := rig.New(b)
	startWithSluice(b, r)
	var bare, sluice []float64
	for range startRounds {
		bare, sluice = append(bare, startBare(b)), append(sluice, startWithSluice(b, r))
	}
	ratio := percentile(sluice, 50) / percentile(bare, 50)
	verdict(b, "Cold start to ready, against bare `runsc run`",
		fmt.Sprintf("%.2f times (%.0f ms, %.0f ms)", ratio, percentile(sluice, 50), percentile(bare, 50)), "at most 1.3", ratio <= 1.3)
}

func startWithSluice(b *testing.B, r *rig.Rig) float64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	require.NoError(b, listener.Close())
	address := listener.Addr().String()

	begun := time.Now()
	run := r.Start("run", "--readyz", "8080/readyz", "-p", address+":8080", rig.Image(), "--", "/workload")
	defer run.Stop(syscall.SIGTERM)
	firstAnswer(b, func(context.Context, uint16) (net.Conn, error) { return net.Dial("tcp", address) })
	return millisecondsSince(begun)
}

func startBare(b *testing.B) float64 {
	dir := b.TempDir()
	pair, err := netns.NewPair(dir)
	require.NoError(b, err)
	defer pair.Close()
	config, err := json.Marshal(specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: rig.RootFS()},
		Process: &specs.Process{Args: []string{"/workload"}, Cwd: "/"},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.NetworkNamespace, Path: pair.Inner.Path()},
		}},
	})
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	id := "bare-" + strconv.Itoa(os.Getpid())
	runsc := func(args ...string) *exec.Cmd {
		return exec.Command(rig.Runsc(), append([]string{"--root", dir, "--gofer-network-namespace=new"}, args...)...)
	}

	begun, run := time.Now(), runsc("run", "--bundle", dir, id)
	require.NoError(b, run.Start())
	defer func() {
		require.NoError(b, runsc("kill", id, "KILL").Run())
		_ = run.Wait() // It was killed.
	}()
	firstAnswer(b, func(ctx context.Context, port uint16) (net.Conn, error) {
		// While gVisor takes over the link a SYN is lost, and its retry would cost the baseline a second.
		ctx, cancel := context.WithTimeout(ctx, 2*time.Millisecond)
		defer cancel()
		return pair.Dial(ctx, port)
	})
	return millisecondsSince(begun)
}

// BenchmarkFailedStart times a container's last words to the end of `sluice run`, with its diagnosis and teardown.
func BenchmarkFailedStart(b *testing.B) {
	r := rig.New(b)
	var delays []float64
	for range startRounds {
		reader, writer, err := os.Pipe()
		require.NoError(b, err)
		command := r.Command("run", "--readyz", "8080", rig.Image(), "--", "sh", "-c", "nslookup denied.test >&2; echo exiting; exit 1")
		command.Stdout = writer
		run := r.Launch(command)
		require.NoError(b, writer.Close())
		_, err = bufio.NewReader(reader).ReadString('\n')
		require.NoError(b, err)

		exited := time.Now()
		require.Equal(b, 69, run.Wait().Code)
		delays = append(delays, millisecondsSince(exited))
		require.NoError(b, reader.Close())
	}
	verdict(b, "From a container's exit to its failed start being reported",
		fmt.Sprintf("%.0f ms, p95 %.0f ms", percentile(delays, 50), percentile(delays, 95)), "at most 200 ms", percentile(delays, 95) <= 200)
}
