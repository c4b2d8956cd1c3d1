package image_test

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

const (
	baseBytes = 3 << 20
	// overhead bounds what the records and the small files of a few images take.
	overhead = 128 << 10
)

func baseLayer() []file {
	third := strings.Repeat("x", baseBytes/3)
	return []file{
		{Name: "kept", Content: third, Xattrs: map[string]string{"user.a": "1"}}, {Name: "twin", Type: tar.TypeLink, Link: "kept"},
		{Name: "replaced", Content: third}, {Name: "dir/deleted", Content: third},
	}
}

func onBase(t *testing.T, name string) string {
	return layout(t, baseLayer(), []file{{Name: name}})
}

// usedBytes counts the blocks of the store's file system, which nothing else is on.
func (s testStore) usedBytes(t *testing.T) int64 {
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(s.dir, &stat))
	return int64(stat.Blocks-stat.Bfree) * stat.Frsize
}

func (s testStore) mustRemove(t *testing.T, pulled *image.Image) {
	t.Helper()
	pulled.Release()
	require.NoError(t, s.Remove(pulled.Pinned))
}

func (s testStore) pruneAll(t *testing.T) {
	t.Helper()
	_, err := s.Prune(func() ([]string, error) { return nil, nil })
	require.NoError(t, err)
}

func newStoreOnOverlay(t *testing.T) testStore {
	store, parts := newStore(t, image.Options{}), t.TempDir()
	disk.Mount(t, parts, 64<<20)
	for _, name := range []string{"lower", "upper", "work"} {
		require.NoError(t, os.Mkdir(filepath.Join(parts, name), 0o700))
	}
	require.NoError(t, unix.Mount("overlay", store.dir, "overlay", 0, fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", parts)))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(store.dir, unix.MNT_DETACH)) })
	_, err := image.Open(store.dir, image.Options{})
	require.NoError(t, err)
	return store
}

func TestImagesOnOneBaseCostItOnceAndGiveItBack(t *testing.T) {
	refs := []string{
		onBase(t, "added"),
		layout(t, baseLayer(), []file{{Name: "replaced", Content: "upper"}, {Name: "dir/" + opaque}}),
		layout(t, baseLayer()),
	}
	store := newStoreInMemory(t)
	empty := store.usedBytes(t)
	for first := range refs {
		var pulled []*image.Image
		for i := range refs {
			pulled = append(pulled, store.mustPull(t, refs[(first+i)%len(refs)]))
		}
		for _, p := range pulled {
			assert.InDelta(t, baseBytes, store.usedBytes(t)-empty, overhead)
			assert.Len(t, read(t, p, "kept"), baseBytes/3)
			store.mustRemove(t, p)
		}
		assert.Equal(t, empty, store.usedBytes(t))
	}
}

func TestAStoreOnOverlayfsKeepsFlatRoots(t *testing.T) {
	store := newStoreOnOverlay(t)
	pulled := store.mustPull(t, ociimage.WriteLayout(t, t.TempDir(), "", lateMarker(t)))
	require.Len(t, pulled.Layers, 1)
	assert.Equal(t, map[string]string{"version": "1", "d/sub/new": ""}, ociimage.Unpacked(t, mountAsASandbox(t, pulled)))
	store.mustRemove(t, pulled)
	assert.Empty(t, store.contents(t))
}

func TestRemovalFreesAnImagesOwnLayersEvenOnAFullDisk(t *testing.T) {
	store := newStore(t, image.Options{})
	small := disk.Mount(t, store.dir, 64<<20)
	_, err := image.Open(store.dir, image.Options{})
	require.NoError(t, err)
	store.mustPull(t, onBase(t, "stays"))
	large := store.mustPull(t, layout(t, baseLayer(), zeros(1, 1<<20)))
	small.Fill(0)
	full := store.usedBytes(t)

	store.mustRemove(t, large)

	assert.InDelta(t, 1<<20, full-store.usedBytes(t), overhead)
}

func TestPullsThatExtractOneBaseAtOnceKeepOneCopy(t *testing.T) {
	store := newStoreInMemory(t)
	overtaking := sync.OnceFunc(func() { store.mustPull(t, onBase(t, "first")) })
	pulled, err := store.Pull(t.Context(), onBase(t, "second"), image.PullOptions{Progress: func(p image.Progress) {
		if p.Layers == 1 {
			overtaking()
		}
	}})
	require.NoError(t, err)
	defer pulled.Release()

	assert.Len(t, store.glob(t, "roots/*"), 2)
	assert.InDelta(t, baseBytes, store.usedBytes(t), overhead)
}

func TestPullsAndRemovalsOfImagesOnOneBaseRace(t *testing.T) {
	store := newStoreInMemory(t)
	var users sync.WaitGroup
	for i := range 4 {
		ref := layout(t, []file{{Name: "base", Content: "whole"}}, []file{{Name: strconv.Itoa(i)}})
		users.Go(func() {
			for range 15 {
				pulled, err := store.Pull(t.Context(), ref, image.PullOptions{})
				if !assert.NoError(t, err) {
					return
				}
				assert.EqualValues(t, len("whole"), lstat(t, pulled, "base").Size())
				pulled.Release()
				assert.NoError(t, store.Remove(pulled.Pinned))
			}
		})
	}
	users.Wait()
	assert.Empty(t, store.contents(t))
}

// childCrash names the variable that makes a child pull and remove its image, and die at "DIRECTORY EVENT".
const childCrash = "SLUICE_TEST_IMAGE_CRASH"

// pullUntilCrash has the kernel kill this process in the very system call that first causes an inotify event.
func pullUntilCrash(dir, ref string) error {
	var watched string
	var event uint32
	if _, err := fmt.Sscan(os.Getenv(childCrash), &watched, &event); err != nil {
		return err
	}
	fd, err := unix.InotifyInit1(0)
	if err != nil {
		return err
	}
	_, err = unix.InotifyAddWatch(fd, filepath.Join(dir, watched), event)
	for _, call := range [][2]int{{unix.F_SETFL, unix.O_ASYNC}, {unix.F_SETOWN, os.Getpid()}, {unix.F_SETSIG, int(unix.SIGKILL)}} {
		_, failed := unix.FcntlInt(uintptr(fd), call[0], call[1])
		err = errors.Join(err, failed)
	}
	store, failed := image.Open(dir, image.Options{})
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	pulled, err := store.Pull(context.Background(), ref, image.PullOptions{})
	if err != nil {
		return err
	}
	pulled.Release()
	return store.Remove(pulled.Pinned)
}

func TestACrashAtAnyStepLosesNeitherFilesNorSpace(t *testing.T) {
	base := []file{{Name: "base", Content: "1"}}
	survivor, victim := layout(t, base), layout(t, base, []file{{Name: "middle", Content: "2"}}, []file{{Name: "top", Content: "3"}})
	for _, step := range []struct {
		dir   string
		event uint32
	}{
		{"work", unix.IN_CREATE}, {"uses", unix.IN_MOVED_TO}, {"layers", unix.IN_MOVED_TO}, {"roots", unix.IN_MOVED_TO},
		{"pins", unix.IN_MOVED_TO}, {"pins", unix.IN_DELETE}, {"roots", unix.IN_MOVED_FROM}, {"layers", unix.IN_MOVED_FROM},
		{"uses", unix.IN_DELETE},
	} {
		t.Run(fmt.Sprintf("%s %#x", step.dir, step.event), func(t *testing.T) {
			store := newStoreInMemory(t)
			kept := store.mustPull(t, survivor)
			before := store.contents(t)
			crash := func() {
				cmd := childCommand(store, victim)
				cmd.Env = append(cmd.Env, fmt.Sprintf("%s=%s %d", childCrash, step.dir, step.event))
				output, err := cmd.CombinedOutput()
				require.Error(t, err)
				require.Equal(t, syscall.SIGKILL, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(), "%s", output)
			}

			crash()
			store.pruneAll(t)
			assert.Equal(t, before, store.contents(t))

			crash()
			again := store.mustPull(t, victim)
			assert.Equal(t, "123", read(t, again, "base")+read(t, again, "middle")+read(t, again, "top"))
			assert.True(t, sameFile(t, kept, again, "base"))
			store.mustRemove(t, again)
			assert.Equal(t, before, store.contents(t))
		})
	}
}

func TestAStoreFromAnImperfectBackupWorks(t *testing.T) {
	original := newStoreInMemory(t)
	firstRef, secondRef, thirdRef := onBase(t, "first"), onBase(t, "second"), onBase(t, "third")
	kept := func(pulled *image.Image) node {
		n := describe(t, view(t, pulled))["/kept"]
		n.Accessed = 0 // The backup reads the file.
		return n
	}
	want := kept(original.mustPull(t, firstRef))
	for lost, script := range map[string]string{
		"nothing":        "true",
		"a layer's file": "rm layers/*/files/kept",
		"content":        "truncate -c -s 1 layers/*/files/kept",
		"summaries":      "truncate -s 0 layers/*/summary",
		"owners":         "chown 7 layers/*/files/*",
		"attributes":     "cp -a --no-preserve=xattr layers new && rm -r layers && mv new layers",
		"hard links":     "cp -a --no-preserve=links layers new && rm -r layers && mv new layers",
		"layers":         "rm -r layers/*",
	} {
		t.Run(lost, func(t *testing.T) {
			store := newStoreInMemory(t)
			restore := exec.Command("sh", "-c", `cp -a "$0"/. . && `+script, original.dir)
			restore.Dir = store.dir
			output, err := restore.CombinedOutput()
			require.NoError(t, err, "%s", output)

			second, third := store.mustPull(t, secondRef), store.mustPull(t, thirdRef)
			assert.Equal(t, want, kept(second))
			assert.True(t, sameFile(t, second, third, "kept"))
			store.mustRemove(t, second)
			store.mustRemove(t, third)
			first := store.mustPull(t, firstRef)
			assert.Len(t, read(t, first, "kept"), baseBytes/3)
			store.mustRemove(t, first)
			assert.Empty(t, store.contents(t))
		})
	}
}

func TestASandboxKeepsADamagedLayerThatAPullReplaces(t *testing.T) {
	store := newStoreInMemory(t)
	first := store.mustPull(t, onBase(t, "first"))
	require.NoError(t, os.Remove(filepath.Join(first.Layers[1], "replaced")))
	running := mountAsASandbox(t, first)

	assert.Len(t, read(t, store.mustPull(t, onBase(t, "second")), "replaced"), baseBytes/3)
	assert.FileExists(t, filepath.Join(running, "dir/deleted"))
}

func TestPruneFreesTheLayersOfARootThatIsGone(t *testing.T) {
	store := newStoreInMemory(t)
	store.mustPull(t, onBase(t, "a"))
	for _, path := range append(store.glob(t, "pins/*"), store.glob(t, "roots/*")...) {
		require.NoError(t, os.RemoveAll(path))
	}
	store.pruneAll(t)
	assert.Empty(t, store.contents(t))
}
