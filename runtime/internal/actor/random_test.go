package actor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot"
)

func TestAnAddedFileReplacesWhatItCannotBeAppendedToAndStaysInTheImage(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	require.NoError(t, os.WriteFile(outside, []byte("the host's"), 0o600))
	link := func(target string) func(string) error {
		return func(name string) error { return os.Symlink(target, name) }
	}
	for name, create := range map[string]func(string) error{
		"a link to the host":    link(outside),
		"a link that climbs":    link("../../../../../../../.." + outside),
		"a link to itself":      link("ld.so.preload"),
		"a link through a file": link("/plain/below"),
		"a FIFO":                func(name string) error { return unix.Mkfifo(name, 0o600) },
		"a device":              func(name string) error { return unix.Mknod(name, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))) },
		"a directory":           func(name string) error { return os.MkdirAll(filepath.Join(name, "below"), 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			root, file := t.TempDir(), snapshot.AddedFile{Path: "/etc/ld.so.preload", Content: []byte("added"), Append: true}
			target := filepath.Join(root, file.Path)
			require.NoError(t, os.Mkdir(filepath.Dir(target), 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(root, "plain"), nil, 0o644))
			require.NoError(t, create(target))

			require.NoError(t, addFile(root, file.Path, file))
			info, err := os.Lstat(target)
			require.NoError(t, err)
			require.Equal(t, os.FileMode(0o644), info.Mode())
			for name, want := range map[string]string{target: "added", outside: "the host's"} {
				content, err := os.ReadFile(name)
				require.NoError(t, err)
				assert.Equal(t, want, string(content))
			}
		})
	}
}
