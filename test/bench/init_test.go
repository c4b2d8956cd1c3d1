package bench_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// BenchmarkExec times `true` from the call to its exit code.
func BenchmarkExec(b *testing.B) {
	f, p := newFleet(b), newBaseline(b, goServer()).NewPod()
	require.NoError(b, p.Restore())
	defer p.Remove()
	require.NoError(b, f.create("a1", v1alpha1.StateRunning))
	var bare, sluice []float64
	for range 101 {
		bare = append(bare, millisecondsOf(func() { require.NoError(b, p.Runsc("exec", p.IDs[1], "/bin/true")) }))
		sluice = append(sluice, millisecondsOf(func() {
			process, err := f.client.Exec(b.Context(), v1alpha1.DefaultNamespace, "a1", &workerv1.ExecRequest_Start{Command: []string{"/bin/true"}})
			require.NoError(b, err)
			process.CloseStdin()
			exit, err := process.Wait(io.Discard, io.Discard)
			require.NoError(b, err)
			require.Zero(b, exit.Code)
		}))
	}
	ours, theirs := percentile(sluice, 50), percentile(bare, 50)
	verdict(b, "`exec true` through the service, against `runsc exec`", fmt.Sprintf("%.1f times (%.1f and %.1f ms)", theirs/ours, ours, theirs),
		"at least 3 times as fast", theirs/ours >= 3)
	loop := millisecondsOf(func() {
		require.NoError(b, p.Runsc("exec", p.IDs[1], "/bin/sh", "-ec", "for i in $(/bin/seq 200); do /bin/true; done"))
	})
	b.Logf("a shell in the baseline's sandbox takes %.1f ms for each `true`", loop/200)
}

// BenchmarkCopy times whole commands. Each starts with nothing left to write back, and none waits for the disk.
func BenchmarkCopy(b *testing.B) {
	f, dir := newFleet(b), b.TempDir()
	require.NoError(b, f.create("a1", v1alpha1.StateRunning))
	source, copied := filepath.Join(dir, "source"), filepath.Join(dir, "copy")
	file, err := os.Create(source)
	require.NoError(b, err)
	_, err = io.CopyN(file, rand.Reader, 1<<30)
	require.NoError(b, err)
	require.NoError(b, file.Close())
	var host, in, out []float64
	measure := func(samples *[]float64, remove func(), command *exec.Cmd) {
		syscall.Sync()
		remove()
		*samples = append(*samples, millisecondsOf(func() { require.NoError(b, command.Run()) }))
	}
	removeCopy := func() { require.NoError(b, os.RemoveAll(copied)) }
	for range 7 {
		measure(&host, removeCopy, exec.Command("cp", "--reflink=never", source, copied))
		measure(&in, func() { f.Must("exec", "a1", "--", "rm", "-f", "/copy") }, f.Command("cp", source, "a1:/copy"))
		measure(&out, removeCopy, f.Command("cp", "a1:/copy", copied))
	}
	require.NoError(b, exec.Command("cmp", source, copied).Run())
	require.NoError(b, f.remove("a1"))
	for direction, samples := range map[string][]float64{"into": in, "out of": out} {
		ours, theirs := percentile(samples, 50), percentile(host, 50)
		verdict(b, "`cp` of 1 GiB "+direction+" an actor, against a copy on the host", fmt.Sprintf("%.2f times (%.0f and %.0f ms)", theirs/ours, ours, theirs),
			"at least 0.5 times as fast", theirs/ours >= 0.5)
	}
	b.Logf("ms: host %.0f, into %.0f, out of %.0f", host, in, out)
}

// buildWithoutInit returns a sluice in which gVisor runs each container's command itself.
func buildWithoutInit(b *testing.B) string {
	dir, original := b.TempDir(), filepath.Join(rig.Repository(), "runtime/internal/actor/init.go")
	source, err := os.ReadFile(original)
	require.NoError(b, err)
	text := string(source)
	for _, signature := range []string{"addInit()", "checkGoldenInit(m *snapshot.Manifest)", "startWorkloads(ctx context.Context)"} {
		require.Contains(b, text, signature+" error {")
		text = strings.Replace(text, signature+" error {", signature+" error { return nil;", 1)
	}
	changed, overlay, program := filepath.Join(dir, "init.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sluice")
	replacements, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: changed}})
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(changed, []byte(text), 0o600))
	require.NoError(b, os.WriteFile(overlay, replacements, 0o600))
	build := exec.Command("go", "build", "-overlay", overlay, "-o", program, "./cmd/sluice")
	build.Dir, build.Env = rig.Repository(), append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(b, err, string(output))
	require.NoError(b, os.Symlink(rig.Runsc(), filepath.Join(dir, "runsc")))
	return program
}

// BenchmarkInit compares two builds that differ only in the init.
func BenchmarkInit(b *testing.B) {
	const actors = 40
	without := rig.New(b)
	without.Program = buildWithoutInit(b)
	fleets := [2]*fleet{newFleetOn(b, without, goServer(), 1), newFleetOf(b, goServer(), 1)}
	var fresh, resumed [2]wakes
	for range 61 {
		for i, f := range fleets {
			f.round(&fresh[i], &resumed[i])
		}
	}
	before, after := percentile(resumed[0].total, 50), percentile(resumed[1].total, 50)
	verdict(b, "What the init adds to a resume", fmt.Sprintf("%.0f%% (%.1f and %.1f ms)", (after/before-1)*100, after, before), "at most 15%", after/before <= 1.15)
	b.Logf("a new actor with a spare: %.1f ms, and %.1f without the init", percentile(fresh[1].total, 50), percentile(fresh[0].total, 50))
	b.Logf("a resume with the init, %s; without, %s", &resumed[1], &resumed[0])

	var each [2]float64
	for i, f := range fleets {
		f.awaitStock()
		charged := chargedMiB(b)
		f.forEach("a", actors, 2, func(name string) error { return f.create(name, v1alpha1.StateRunning) })
		f.forEach("a", actors, 2, f.ask)
		f.awaitStock()
		each[i] = (chargedMiB(b) - charged) / actors
	}
	for _, f := range fleets {
		f.forEach("a", actors, 8, f.remove)
	}
	verdict(b, "What the init adds to an idle actor's memory", fmt.Sprintf("%.1f MiB (%.1f and %.1f)", each[1]-each[0], each[1], each[0]), "at most 3 MiB", each[1]-each[0] <= 3)
}

// chargedMiB is what the kernel has charged to all sandboxes, its own memory for them included.
func chargedMiB(b *testing.B) (total float64) {
	for _, file := range append(rig.FindCgroups("sluice-*/*/memory.usage_in_bytes"), rig.FindCgroups("sluice-*/*/memory.current")...) {
		text, err := os.ReadFile(file)
		require.NoError(b, err)
		var bytes float64
		_, err = fmt.Sscan(string(text), &bytes)
		require.NoError(b, err)
		total += bytes / (1 << 20)
	}
	return total
}
