package runsc

import (
	"bufio"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestPuttingTheMemoryLimitBackKillsNothing(t *testing.T) {
	const limit = 64 << 20
	s := (&Binary{}).NewSandbox("test-"+rand.Text(), t.TempDir(), nil)
	s.root.Linux = &specs.Linux{Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(limit))}}}
	memory := s.cgroup().memory()
	require.NoError(t, os.Mkdir(memory.dir, 0o755), "run the tests as root")
	t.Cleanup(func() { assert.NoError(t, s.cgroup().destroy()) })
	if memory.v2 {
		_ = memory.set("memory.swap.max", 0) // The kernel may have no swap.
	}
	fits, err := memory.lower(limit)
	require.NoError(t, err)
	require.True(t, fits)

	// A shell in the cgroup stands for gVisor, and a file in memory for what it holds.
	fd, err := unix.MemfdCreate("held", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	held := os.NewFile(uintptr(fd), "held")
	defer held.Close()
	shell := exec.Command("sh", "-c", `echo $$ > "$0"/cgroup.procs; while read size; do head -c $size /dev/zero >&3; echo alive; done`, memory.dir)
	shell.ExtraFiles = []*os.File{held}
	orders, err := shell.StdinPipe()
	require.NoError(t, err)
	output, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	defer func() { assert.NoError(t, errors.Join(orders.Close(), shell.Wait())) }()
	answers := bufio.NewScanner(output)
	take := func(bytes int) {
		_, err := orders.Write([]byte(strconv.Itoa(bytes) + "\n"))
		require.NoError(t, err)
		require.True(t, answers.Scan(), "the process was killed")
	}

	require.NoError(t, s.liftMemoryLimit(noLimit))
	// There is no heap to wait for.
	require.NoError(t, os.WriteFile(s.liftMark(), []byte(strconv.Itoa(limit)), 0o600))
	take(limit + limit/2)
	require.NoError(t, s.restoreMemoryLimit())
	assert.InDelta(t, limit+limit/2+limit/8, memory.limit(), limit/8)
	take(0)

	require.NoError(t, held.Truncate(limit+1<<20))
	require.NoError(t, s.ReclaimMemory())
	assert.InDelta(t, limit+limit/8, memory.limit(), limit/8)
	assert.FileExists(t, s.liftMark())

	require.NoError(t, held.Truncate(limit/2))
	require.NoError(t, s.ReclaimMemory())
	assert.EqualValues(t, limit, memory.limit())
	assert.NoFileExists(t, s.liftMark())
	take(0)
}
