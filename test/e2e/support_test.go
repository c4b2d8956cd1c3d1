package e2e_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const interrupt = syscall.SIGINT

var itoa = strconv.Itoa

func receive[T any](t *testing.T, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(rig.Patience):
		require.FailNow(t, "still waiting for "+what)
	}
	return value
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// writeExecutable has a child write the file. Had this process opened it, a fork by another test could still hold it
// open for writing when it is run.
func writeExecutable(t *testing.T, path, content string) {
	t.Helper()
	install := exec.Command("install", "-m", "755", "/dev/stdin", path)
	install.Stdin = strings.NewReader(content)
	require.NoError(t, install.Run())
}
