package tree_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
)

// change does one random thing in an overlay. Many fail, as they would for a workload.
func change(random *rand.Rand, view string) {
	pick := func() string {
		path := view
		for range 1 + random.IntN(3) {
			path += "/" + string(rune('a'+random.IntN(3)))
		}
		return path
	}
	switch path := pick(); random.IntN(11) {
	case 0, 1:
		_ = os.WriteFile(path, []byte(strconv.Itoa(random.Int())), 0o644)
	case 2, 3:
		_ = os.MkdirAll(path, 0o755)
	case 4:
		_ = os.RemoveAll(path)
	case 5, 6:
		_ = unix.Rename(path, pick())
	case 7:
		_ = os.Link(path, pick())
	case 8:
		_ = os.Symlink("nowhere/at/all", path)
	case 9:
		_, _ = os.Lchown(path, random.IntN(3), 7), os.Chmod(path, 0o750|fs.ModeSetuid)
	case 10:
		_ = unix.Lsetxattr(path, "user.note", []byte(strconv.Itoa(random.IntN(9))), 0)
	}
}

func TestStoredSplitAndComposedLayersShowWhatTheKernelShowed(t *testing.T) {
	d := newDisk(t)
	image := d.newDir("a/a/a", "a/a/b", "a/b/c/", "a/c", "b/a/b", "b/b", "b/c/a/", "c/c/c")
	var reused int
	for seed := range uint64(40) {
		random, own := rand.New(rand.NewPCG(seed, 0)), d.empty(image)
		var layers []*tree.Node
		shows := func(want []string, what string, trees ...*tree.Node) {
			view, _ := d.mount(image, trees...)
			require.Equal(t, want, describe(t, view), "seed %d, %s over %d layers", seed, what, len(layers))
			d.unmount(view)
		}
		for range 4 {
			view, upper := d.mount(image, append(slices.Clone(layers), own)...)
			for range 20 {
				change(random, view)
			}
			earlier, _ := tree.Split(d.scan(upper, nil))
			for range 6 {
				change(random, view)
			}
			own = d.scan(upper, nil)
			want := describe(t, view)
			d.unmount(view)

			all := append(slices.Clone(layers), own)
			shows(want, "as stored", all...)
			shows(want, "composed", tree.Compose(all...))
			if changes, ok := tree.Since(earlier, own); ok {
				shows(want, "as changes", append(slices.Clone(layers), earlier, changes)...)
				reused++
			}
			shared, linked := tree.Split(own)
			layers, own = append(layers, shared), linked
			shows(want, "split", append(slices.Clone(layers), own)...)
			require.True(t, tree.Same(tree.Compose(all...), tree.Compose(append(slices.Clone(layers), own)...), image, true), "seed %d", seed)
		}
	}
	assert.Greater(t, reused, 80, "an earlier layer mostly serves")
}

func TestOnlyAChangeThatAWorkloadCouldMissCountsAsNone(t *testing.T) {
	d := newDisk(t)
	image := d.newDir("etc/passwd", "tmp/", "usr/lib/x")
	view, upper := d.mount(image, d.empty(image))
	require.NoError(t, os.Mkdir(view+"/work", 0o755))
	d.put(view+"/work/file", "one")
	before := d.scan(upper, nil)
	info, err := os.Stat(view + "/work/file")
	require.NoError(t, err)

	for script, same := range map[string]bool{
		"touch tmp/x work/x; rm tmp/x work/x": true,
		"touch -a work/file":                  true,
		"mkdir tmp/empty":                     false,
		"rm etc/passwd":                       false,
		"rm -r usr/lib; mkdir usr/lib":        false,
		"mv usr opt":                          false,
		"chmod 700 tmp":                       false,
		"chown 5 work/file":                   false,
		"rm work/file":                        false,
		"printf two >work/file; touch -d @" + fmt.Sprintf("%d.%09d", info.ModTime().Unix(), info.ModTime().Nanosecond()) + " work/file": false,
	} {
		view, upper := d.mount(image, before)
		shell := exec.Command("sh", "-ec", script)
		shell.Dir = view
		require.NoError(t, shell.Run())
		after := d.scan(upper, nil)
		assert.Equal(t, same, tree.Same(before, after, image, true), script)
		assert.Equal(t, same, tree.Same(after, before, image, true), script)
	}
}

func TestFilesMoveOntoANewImageWhichTheyHideOnlyWhereBothChanged(t *testing.T) {
	d := newDisk(t)
	names := []string{"etc/both", "etc/mine", "etc/theirs", "etc/removed", "replaced/old", "dropped/a", "dropped/b", "lib/x"}
	old, next := d.newDir(names...), d.newDir(append(names[:5:5], "data/shipped", "usr/lib/x", "etc/added\x1b")...)
	for _, name := range []string{"etc/both", "etc/theirs", "etc/removed"} {
		d.put(next+"/"+name, strings.ToUpper(name))
	}
	require.NoError(t, os.Symlink("usr/lib", next+"/lib"))
	view, upper := d.mount(old, d.empty(old))
	shell := exec.Command("sh", "-ec", "echo | tee etc/both etc/mine lib/mine 'etc/added\x1b'; rm -r etc/removed replaced dropped/a; mkdir replaced data; echo >data/own")
	shell.Dir = view
	require.NoError(t, shell.Run())

	own := tree.Unhide(d.scan(upper, nil), nil, old)
	assert.Equal(t, []string{"/dropped/a", `/etc/added\x1b`, "/etc/both", "/etc/removed", "/lib"}, slices.Collect(tree.Conflicts(own, old, next)))
	view, _ = d.mount(next, own)
	for dir, want := range map[string][]string{"data": {"own", "shipped"}, "replaced": nil, "dropped": nil, "etc": {"added\x1b", "both", "mine", "theirs"}} {
		entries, err := os.ReadDir(view + "/" + dir)
		require.NoError(t, err)
		var got []string
		for _, entry := range entries {
			got = append(got, entry.Name())
		}
		assert.Equal(t, want, got, dir)
	}
}
