package image_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

// child is another process that pulls an image and holds it.
type child struct {
	cmd    *exec.Cmd
	output io.Reader
}

func childCommand(store testStore, ref string, wrapper ...string) *exec.Cmd {
	args := slices.Concat(wrapper, []string{os.Args[0], ref})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), childStore+"="+store.dir)
	return cmd
}

func startChild(t *testing.T, store testStore, ref string) child {
	t.Helper()
	cmd := childCommand(store, ref)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	c := child{cmd, output}
	t.Cleanup(c.kill)
	return c
}

func (c child) awaitPull(t *testing.T) {
	t.Helper()
	line, _ := bufio.NewReader(c.output).ReadString('\n')
	require.Equal(t, "pulled\n", line)
}

func (c child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

// stallingRegistry holds app:1, and never finishes the first download of its layer.
func stallingRegistry(t *testing.T) (ref string, stalled <-chan struct{}) {
	t.Helper()
	signal := make(chan struct{})
	var downloads atomic.Int32
	reg := onLayer(t, versioned(t, "1"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if downloads.Add(1) > 1 {
			next.ServeHTTP(w, r)
			return
		}
		close(signal)
		<-r.Context().Done()
	})
	return reg.Host + "/app:1", signal
}

func TestConcurrentPullsDownloadOnce(t *testing.T) {
	var downloads atomic.Int32
	reg := onLayer(t, versioned(t, "1"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		downloads.Add(1)
		next.ServeHTTP(w, r)
	})
	store, ref := newStore(t, image.Options{}), reg.Host+"/app:1"

	children := []child{startChild(t, store, ref), startChild(t, store, ref)}
	var pulls sync.WaitGroup
	for range 8 {
		pulls.Go(func() {
			if pulled, err := store.Pull(t.Context(), ref, image.PullOptions{}); assert.NoError(t, err) {
				assert.FileExists(t, filepath.Join(pulled.Layers[0], "version"))
				pulled.Release()
			}
		})
	}
	pulls.Wait()
	for _, c := range children {
		c.awaitPull(t)
	}
	assert.EqualValues(t, 1, downloads.Load())
}

func TestRemoveWaitsForEveryLeaseInEveryProcess(t *testing.T) {
	store, reg := newStore(t, image.Options{}), registry.Start(t, registry.Options{})
	pinned := reg.Push(t, "app:1", versioned(t, "1"))
	pulled := store.mustPull(t, reg.Host+"/app:1")
	require.ErrorIs(t, store.Remove(pinned), image.ErrInUse)

	other := startChild(t, store, pinned)
	other.awaitPull(t)
	pulled.Release()
	pulled.Release()
	require.ErrorIs(t, store.Remove(pinned), image.ErrInUse)
	assert.FileExists(t, filepath.Join(pulled.Layers[0], "version"))

	other.kill()
	require.NoError(t, store.Remove(pinned))
	assert.Empty(t, store.contents(t))
	assert.NoError(t, store.Remove(pinned))
	assert.ErrorContains(t, store.Remove(reg.Host+"/app:1"), "only a reference with a digest")
}

func TestReferencesToOneImageShareItsFilesUntilTheLastIsRemoved(t *testing.T) {
	store, content := newStore(t, image.Options{}), versioned(t, "1")
	first := store.mustPull(t, ociimage.WriteLayout(t, t.TempDir(), "", content))
	second := store.mustPull(t, ociimage.WriteArchive(t, filepath.Join(t.TempDir(), "image.tar"), content))
	assert.Equal(t, first.Layers, second.Layers)

	first.Release()
	second.Release()
	require.NoError(t, store.Remove(first.Pinned))
	assert.FileExists(t, filepath.Join(second.Layers[0], "version"))
	require.NoError(t, store.Remove(second.Pinned))
	assert.Empty(t, store.contents(t))
}

func TestALeasedImageIsWholeWhileRemovalsRace(t *testing.T) {
	store := newStore(t, image.Options{})
	pinned, err := store.Resolve(t.Context(), ociimage.WriteLayout(t, t.TempDir(), "", versioned(t, "1")), image.Auth{})
	require.NoError(t, err)

	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 20 {
				pulled, err := store.Pull(t.Context(), pinned, image.PullOptions{})
				if !assert.NoError(t, err) {
					return
				}
				assert.ErrorIs(t, store.Remove(pinned), image.ErrInUse)
				assert.FileExists(t, filepath.Join(pulled.Layers[0], "version"))
				pulled.Release()
				if err := store.Remove(pinned); err != nil {
					assert.ErrorIs(t, err, image.ErrInUse)
				}
			}
		})
	}
	users.Wait()
	assert.Empty(t, store.contents(t))
}

func TestACancelledPullLeavesNothing(t *testing.T) {
	store := newStore(t, image.Options{})
	ref, stalled := stallingRegistry(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-stalled
		cancel()
	}()

	_, err := store.Pull(ctx, ref, image.PullOptions{})

	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, store.contents(t))
}

func TestOnlyADeadProcesssLeftoversAreSwept(t *testing.T) {
	store := newStore(t, image.Options{})
	ref, stalled := stallingRegistry(t)
	other := startChild(t, store, ref)
	<-stalled
	leftovers := store.contents(t)
	require.NotEmpty(t, leftovers)

	store.mustPull(t, layout(t, []file{{Name: "a"}}))
	assert.Subset(t, store.contents(t), leftovers)

	other.kill()
	store.mustPull(t, layout(t, []file{{Name: "b"}}))
	for _, path := range leftovers {
		assert.NotContains(t, store.contents(t), path)
	}
	assert.Equal(t, "1", read(t, store.mustPull(t, ref), "version"))
}

func TestAFullDiskGivesAClearErrorAndLeavesNothing(t *testing.T) {
	store := newStore(t, image.Options{})
	ref := ociimage.WriteLayout(t, t.TempDir(), "", ociimage.New(t, v1.Config{}, file{Name: "large", Content: strings.Repeat("x", 2<<20)}))
	// The small disk exists only in the child's mount namespace, so the child lists what is left on it.
	script := `mount -t tmpfs -o size=1m tmpfs "$0" && "$@"; find "$0" -mindepth 2`
	cmd := childCommand(store, ref, "sh", "-c", script, store.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}

	output, err := cmd.CombinedOutput()

	require.NoError(t, err, "this test needs root: %s", output)
	assert.Equal(t, "image "+ref+": no space left in "+store.dir+" to unpack it and keep a reserve; free at least 2 MiB, or choose another state directory\n", string(output))
}

func BenchmarkCachedPull(b *testing.B) {
	dir, content := b.TempDir(), ociimage.New(b, v1.Config{}, file{Name: "a"})
	reg := registry.Start(b, registry.Options{})
	pinned := reg.Push(b, "app:1", content)
	for form, ref := range map[string]string{
		"tag":     reg.Host + "/app:1",
		"digest":  pinned,
		"layout":  ociimage.WriteLayout(b, b.TempDir(), "", content),
		"archive": ociimage.WriteArchive(b, filepath.Join(b.TempDir(), "image.tar"), content),
	} {
		b.Run(form, func(b *testing.B) {
			openAndPull := func() {
				store, err := image.Open(dir, image.Options{})
				require.NoError(b, err)
				pulled, err := store.Pull(b.Context(), ref, image.PullOptions{})
				require.NoError(b, err)
				pulled.Release()
			}
			openAndPull()
			for b.Loop() {
				openAndPull()
			}
		})
	}
}
