package format

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEarlyStartNeverChangesAChecksum(t *testing.T) {
	const read = 2 * followStep
	writeAt := func(offset int64) func(*os.File) error {
		return func(file *os.File) error {
			_, err := file.WriteAt([]byte("late"), offset)
			return err
		}
	}
	for name, finish := range map[string]func(*os.File) error{
		"the file grows":                      writeAt(2 * read),
		"a write lands ahead of the reader":   writeAt(read),
		"a write lands in what has been read": writeAt(read - 4),
		"the file shrinks":                    func(file *os.File) error { return file.Truncate(read - 1) },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "pages.img")
			prefix, buffer := NewPrefix(), make([]byte, 4096)
			require.False(t, prefix.extend(path, buffer), "there is no file yet")
			file, err := os.Create(path)
			require.NoError(t, err)
			defer file.Close()
			require.NoError(t, writeAt(7)(file))
			require.NoError(t, file.Truncate(read+followStep-1))
			require.True(t, prefix.extend(path, buffer))
			require.True(t, prefix.extend(path, buffer))
			require.False(t, prefix.extend(path, buffer), "less than a step is left")

			require.NoError(t, finish(file))
			want, err := Measure(path)
			require.NoError(t, err)
			got, err := prefix.Measure(path)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}
