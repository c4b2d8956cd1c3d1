package image_test

import (
	"archive/tar"
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

const opaque = ".wh..wh..opq"

func TestMarkersHideOnlyLowerLayers(t *testing.T) {
	type files = map[string]string
	linked := []file{{Name: "usr/lib/a"}, {Name: "usr/lib/b"}, ociimage.Symlink("lib", "/usr/lib")}
	store := newStore(t, image.Options{})
	for name, c := range map[string]struct {
		lower, upper []file
		want         files
	}{
		"a late opaque marker": {
			[]file{{Name: "d/sub/old"}}, []file{{Name: "d/sub/new"}, {Name: "d/" + opaque}}, files{"d/sub/new": ""},
		},
		"a late whiteout": {
			[]file{{Name: "d/old"}}, []file{{Name: "d/new"}, {Name: ".wh.d"}}, files{"d/new": ""},
		},
		"the lowest layer": {
			[]file{{Name: "d/sub/new"}, {Name: "d/" + opaque}, {Name: "f"}, {Name: ".wh.f"}}, nil, files{"d/sub/new": "", "f": ""},
		},
		"a link that a late marker hides is not followed": {
			[]file{ociimage.Dir("other"), ociimage.Symlink("d/sub", "/other")},
			[]file{{Name: "d/sub/new"}, {Name: "d/" + opaque}}, files{"d/sub/new": ""},
		},
		"a link that stays is followed": {
			linked, []file{{Name: "lib/.wh.a"}}, files{"lib": "-> /usr/lib", "usr/lib/b": ""},
		},
		"a link that a directory replaces is not followed": {
			linked, []file{{Name: "lib/" + opaque}, ociimage.Dir("lib")}, files{"usr/lib/a": "", "usr/lib/b": ""},
		},
		"a link that a file replaces is not followed": {
			linked, []file{{Name: "lib"}, {Name: "lib/.wh.a"}}, files{"lib": "", "usr/lib/a": "", "usr/lib/b": ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, ociimage.Unpacked(t, view(t, store.mustPull(t, layout(t, c.lower, c.upper)))))
		})
	}
}

func TestAHiddenDirectoryPassesOnNoModeAndAMarkerMakesItsDirectory(t *testing.T) {
	pulled := newStore(t, image.Options{}).mustPull(t, layout(t,
		[]file{{Name: "d/sub", Type: tar.TypeDir, Mode: 0o700}},
		[]file{{Name: "d/sub/new"}, {Name: "d/" + opaque}, {Name: "made/empty/" + opaque}}))
	assert.Equal(t, fs.ModeDir|0o755, lstat(t, pulled, "d/sub").Mode())
	assert.Equal(t, fs.ModeDir|0o755, lstat(t, pulled, "made/empty").Mode())
}

func TestAWhiteoutMustNameAFile(t *testing.T) {
	for _, name := range []string{".wh.", ".wh..", "d/.wh..."} {
		ref := layout(t, []file{{Name: "d/a"}}, []file{{Name: name}})
		assert.ErrorContains(t, newStore(t, image.Options{}).pullError(t, ref, image.PullOptions{}), "names no file")
	}
}

func TestTheOrderOfALayersEntriesDoesNotMatter(t *testing.T) {
	store := newStoreInMemory(t)
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		stack := ociimage.NewStack(random)
		for range 2 {
			pulled, err := store.Pull(t.Context(), ociimage.WriteLayout(t, t.TempDir(), "", stack.Shuffled(t, random)), image.PullOptions{})
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, stack.Want, ociimage.Unpacked(t, view(t, pulled)), "seed %d", seed)
			pulled.Release()
		}
	}
}
