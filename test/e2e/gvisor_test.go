package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// installedFilter reads a process's seccomp filter from the kernel.
func installedFilter(t *testing.T, pid int) []unix.SockFilter {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require.NoError(t, unix.PtraceSeize(pid))
	require.NoError(t, unix.PtraceInterrupt(pid))
	var status unix.WaitStatus
	_, err := unix.Wait4(pid, &status, unix.WALL, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.PtraceDetach(pid)) }()
	filter := make([]unix.SockFilter, unix.BPF_MAXINSNS)
	length, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER, uintptr(pid), 0, uintptr(unsafe.Pointer(&filter[0])), 0, 0)
	require.Zero(t, errno, "reading a filter needs a kernel with CONFIG_CHECKPOINT_RESTORE, and a test that has no filter itself: %v", errno)
	return filter[:length]
}

// privileges lists the different lines on capabilities and seccomp that a process's threads have.
func privileges(t *testing.T, pid int) (lines []string) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	require.NoError(t, err)
	for _, thread := range threads {
		status, _ := os.ReadFile(thread) // A thread may have ended.
		for line := range strings.Lines(string(status)) {
			if strings.HasPrefix(line, "Cap") || strings.HasPrefix(line, "Seccomp") || strings.HasPrefix(line, "NoNewPrivs") {
				lines = append(lines, strings.Replace(line, "\t", " ", 1))
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// descriptor says what kind of file a process has under a number.
func descriptor(pid int, number uint32) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, number)) // It may have none.
	kind, _, _ := strings.Cut(target, ":[")
	return kind
}

// confined runs an actor under a build of runsc, and returns its sentry and its gofer, and what they have logged.
func confined(t *testing.T, runsc string) (pids []int, log string) {
	r, logs := rig.New(t), t.TempDir()
	r.Serve(wrappedRunsc(t, runsc, `[ "$1" = --version ] || set -- --debug-log=`+logs+`/all "$@"`)...)
	r.Apply(rig.Template("coder", ""))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	r.Eventually("only the actor has a sandbox", func() bool {
		pids = append(r.Processes("runsc-sandbox"), r.Processes("runsc-gofer")...)
		return len(pids) == 2
	})
	return pids, readFile(t, logs+"/all")
}

func TestTheTunedGVisorIsConfinedAsThePlainOneIs(t *testing.T) {
	t.Parallel()
	tuned, tunedLog := confined(t, rig.Runsc())
	plain, plainLog := confined(t, rig.PlainRunsc(t))
	const compiling = "building seccomp program from scratch"
	require.Contains(t, plainLog, compiling)
	require.NotContains(t, tunedLog, compiling)

	for i, name := range []string{"sentry", "gofer"} {
		want := privileges(t, plain[i])
		want[slices.IndexFunc(want, func(line string) bool { return strings.HasPrefix(line, "CapAmb") })] = "CapAmb: 0000000000000000\n"
		assert.Equal(t, want, privileges(t, tuned[i]), name)

		got, compiled := installedFilter(t, tuned[i]), installedFilter(t, plain[i])
		require.Len(t, got, len(compiled), name)
		require.Greater(t, len(got), 100, name)
		for at := range got {
			// A filter names some of its process's descriptors, whose numbers may differ.
			if kind := descriptor(tuned[i], got[at].K); kind != "" && kind == descriptor(plain[i], compiled[at].K) && (kind == "socket" || kind == "/") {
				got[at].K = compiled[at].K
			}
		}
		assert.Equal(t, compiled, got, name)
	}
}

func TestAStockRunscRunsSuspendsAndResumesActors(t *testing.T) {
	r := parallel(t)
	origin := r.HTTPS("skills.test", rig.Text("skill"))
	d := r.Serve("--runsc", rig.PlainRunsc(t))
	r.Apply(rig.Policy("skills", origin.URL), rig.Template("coder", fetching(origin.URL), usesSkills, "spares: 1"))
	r.Eventually("a spare is ready", func() bool { return d.Stock().Spares == 1 })
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "Spare", headStart(r, "a1"))
	d.State("a1", "/count")
	inShell(r, "a1", "echo kept >/file")
	r.Must("suspend", "a1")
	state := d.State("a1", "/count")
	assert.Equal(t, rig.State{Boot: state.Boot, Skill: "skill", Name: "a1", Count: 2, Ready: true}, state)
	assert.Equal(t, "kept\n", inShell(r, "a1", "cat /file"))
}

func TestALargeActorKeepsTheMemoryThatItDidNotTouchBetweenSuspends(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	r.Apply(rig.Template("coder", `-ballast, "96"`, "spares: 1"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	_, digest := d.Get("a1", "/ballast?rewrite=1")
	client := r.Control()
	defer client.Close()
	for range 2 {
		_, _, err := client.Suspend(t.Context(), "default", "a1")
		require.NoError(t, err)
		d.State("a1", "/")
	}
	_, restored := d.Get("a1", "/ballast")
	assert.Equal(t, digest, restored)
	assert.Len(t, digest, 64)
	assert.EqualValues(t, 3, d.Metric("sluice_worker_pause_seconds_count"), "the golden snapshot, and two suspends")
}
