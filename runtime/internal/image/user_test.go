package image_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

func TestResolveUserReadsTheImagesOwnAccounts(t *testing.T) {
	pulled := newStore(t, image.Options{}).mustPull(t, layout(t, []file{
		{Name: "accounts/passwd", Content: "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\nhuge:x:4294967296:1::/:\n"},
		{Name: "accounts/group", Content: "app:x:1001:app\nstaff:x:50:other,app\nother:x:60:\n"},
		ociimage.Symlink("etc/passwd", "/accounts/passwd"),
		ociimage.Symlink("etc/group", "../../../../../../accounts/group"),
	}))

	app := image.User{UID: 1000, GID: 1001, Groups: []uint32{1001, 50}, Home: "/home/app"}
	for spec, want := range map[string]image.User{
		"":          {Groups: []uint32{0}, Home: "/root"},
		"app":       app,
		"1000":      app,
		"app:other": {UID: 1000, GID: 60, Groups: []uint32{60}, Home: "/home/app"},
		"7":         {UID: 7, Groups: []uint32{0}, Home: "/"},
		"7:8":       {UID: 7, GID: 8, Groups: []uint32{8}, Home: "/"},
	} {
		got, err := pulled.ResolveUser(spec)
		require.NoError(t, err, spec)
		assert.Equal(t, want, got, spec)
	}
	for spec, want := range map[string]string{
		"daemon":     "/etc/passwd has no such user",
		"app:daemon": "/etc/group has no such group",
		"-1":         "range",
		"4294967296": "range",
		"huge":       "range",
		"a:b:c":      "use USER or USER:GROUP",
	} {
		_, err := pulled.ResolveUser(spec)
		assert.ErrorContains(t, err, want, spec)
	}
}

func TestResolveUserNeedsNoAccountFilesForNumbers(t *testing.T) {
	got, err := (&image.Image{Layers: []string{t.TempDir()}}).ResolveUser("65532:65532")
	require.NoError(t, err)
	assert.Equal(t, image.User{UID: 65532, GID: 65532, Groups: []uint32{65532}, Home: "/"}, got)
}

func TestResolveUserRefusesHostileAccountFiles(t *testing.T) {
	for want, create := range map[string]func(path string) error{
		"not a regular file": func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"too many levels":    func(path string) error { return os.Symlink("/etc/passwd", path) },
		"larger than 8 MiB":  func(path string) error { return os.WriteFile(path, make([]byte, 9<<20), 0o600) },
	} {
		root := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(root, "etc"), 0o700))
		require.NoError(t, create(filepath.Join(root, "etc/passwd")))

		_, err := (&image.Image{Layers: []string{root}}).ResolveUser("root")
		assert.ErrorContains(t, err, want)
	}
}
