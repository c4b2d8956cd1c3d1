package journal_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/internal/journal"
)

func open(t *testing.T, path string, maxBytes int64) *journal.Journal {
	j := journal.Open(path, maxBytes, func(err error) { assert.NoError(t, err) })
	t.Cleanup(j.Close)
	return j
}

func lines(t *testing.T, j *journal.Journal) (all []string) {
	require.NoError(t, j.Read(t.Context(), false, func(line []byte) error {
		all = append(all, string(line))
		return nil
	}))
	return all
}

func TestTheNewestLinesAreKeptWithinTheBound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	j := open(t, path, 1000)
	for i := range 5000 {
		j.Append([]byte(strconv.Itoa(i)))
	}
	j.Close()

	kept := lines(t, open(t, path, 1000))
	assert.GreaterOrEqual(t, len(kept), 50)
	assert.LessOrEqual(t, len(kept)*len("4999\n"), 1000)
	for i, line := range kept {
		require.Equal(t, strconv.Itoa(5000-len(kept)+i), line)
	}
}

func TestAFollowerSeesEveryLineAcrossRotations(t *testing.T) {
	j := open(t, filepath.Join(t.TempDir(), "log"), 100)
	seen, ended := make(chan string), make(chan error)
	go func() {
		ended <- j.Read(t.Context(), true, func(line []byte) error {
			seen <- string(line)
			return nil
		})
	}()
	for i := range 60 {
		j.Append([]byte("line " + strconv.Itoa(i)))
		require.Equal(t, "line "+strconv.Itoa(i), <-seen)
	}
	j.Close()
	assert.NoError(t, <-ended)
}

func TestALineCutShortDoesNotSpoilTheNext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.WriteFile(path, []byte("whole\nto"), 0o600))
	j := open(t, path, 1000)
	j.Append([]byte("next"))
	assert.Equal(t, []string{"whole", "to", "next"}, lines(t, j))
}
