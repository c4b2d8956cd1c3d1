package guest

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheProgramsAreBuiltFromTheirSources(t *testing.T) {
	digest := sha256.New()
	for _, pattern := range []string{"init/*.c", "init/*.h"} {
		sources, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, source := range sources {
			text, err := os.ReadFile(source)
			require.NoError(t, err)
			digest.Write(text)
		}
	}
	for _, arch := range []string{"amd64", "arm64"} {
		program, err := programs.ReadFile("init/" + arch + "/init")
		require.NoError(t, err)
		assert.True(t, bytes.Contains(program, digest.Sum(nil)), "the init for %s is out of date: run `make generate`", arch)
	}
}

func TestOnlyWhatExecStartedCountsAsActivity(t *testing.T) {
	tasks := map[uint32]task{}
	for _, line := range []string{
		"1 (init) R 0 1 1 0 0 0 0 0 0 0 1000 0 0 0",
		"2 (workload) R 1 2 2 0 0 0 0 0 0 0 1000 0 0 0",
		"3 (its child in a session of its own) R 2 3 3 0 0 0 0 0 0 0 1000 0 0 0",
		"4 (its orphan) R 1 2 2 0 0 0 0 0 0 0 1000 0 0 0",
		"5 (make) S 1 5 5 0 0 0 0 0 0 0 1 2 3 4",
		"6 (a) R 1 2 2 (name) S 5 5 5 0 0 0 0 0 0 0 10 0 0 0",
		"7 (daemon) S 1 7 7 0 0 0 0 0 0 0 100 0 0 0",
		"8 (own parent) R 8 8 8 0 0 0 0 0 0 0 1000 0 0 0",
		"9 (cut short",
	} {
		if pid, parsed := parseStat(line); pid != 0 {
			tasks[pid] = parsed
		}
	}
	assert.Equal(t, Activity{CPU: 1200 * time.Millisecond}, activityOf(tasks, wireFamily{Init: 1, Workload: 2}))
}

func TestAShortenedCommandIsBoundedAndValid(t *testing.T) {
	assert.Equal(t, []string{"a", "", "\uFFFD"}, Shorten([]string{"a", "", "\xff"}))
	for _, args := range [][]string{{"a", strings.Repeat("é", 5000), "b"}, make([]string, 100_000), slices.Repeat([]string{"\x01"}, 5000)} {
		command := Command{Args: []string{"/x"}, Label: Label{Command: Shorten(args)}}
		body, err := command.encode()
		require.NoError(t, err)
		assert.Less(t, len(body), maxLabelBytes/2)
		assert.True(t, strings.HasSuffix(command.Label.Command[len(command.Label.Command)-1], "…"))
	}
}
