package e2e_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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

// readSkippingHoles returns the bytes that a file stores. A workspace's volume is gigabytes of holes.
func readSkippingHoles(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var content bytes.Buffer
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return content.Bytes(), nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = content.ReadFrom(io.NewSectionReader(file, start, end-start))
		}
		if err != nil {
			return nil, err
		}
	}
}
