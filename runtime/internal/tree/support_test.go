package tree_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/overlay"
	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/runtime/internal/volume"
	"github.com/sluice-dev/sluice/snapshot"
)

// chunks is a Sink and a Source in memory.
type chunks struct {
	mu   sync.Mutex
	data map[snapshot.ChunkID][]byte
	// read counts the bytes given to Put, and stored those that were new.
	read, stored int
}

func (c *chunks) Put(data []byte) (snapshot.ChunkID, error) {
	id := sha256.Sum256(data)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.read += len(data); c.data[id] == nil {
		c.data[id], c.stored = bytes.Clone(data), c.stored+len(data)
	}
	return id, nil
}

func (c *chunks) Keep(id snapshot.ChunkID) bool {
	_, err := c.Read(id, nil)
	return err == nil
}

func (c *chunks) Read(id snapshot.ChunkID, _ []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.data[id] == nil {
		return nil, snapshot.ErrDamaged
	}
	return bytes.Clone(c.data[id]), nil
}

// disk is a volume, as a workspace has, with a store for its chunks.
type disk struct {
	chunks
	t     *testing.T
	dir   string
	count int
}

func newDisk(t *testing.T) *disk {
	t.Parallel()
	d := &disk{chunks: chunks{data: map[snapshot.ChunkID][]byte{}}, t: t, dir: t.TempDir()}
	file := filepath.Join(t.TempDir(), "volume")
	require.NoError(t, volume.Format(file, volume.Size{Bytes: 1 << 30, Inodes: 100_000}))
	v, err := volume.Open(file, nil)
	require.NoError(t, err, "run `make test` as root")
	defer v.Close()
	require.NoError(t, v.MountAt(d.dir))
	t.Cleanup(func() { d.unmount(d.dir) })
	return d
}

func (d *disk) newPath() string {
	d.count++
	return filepath.Join(d.dir, strconv.Itoa(d.count))
}

// newDir makes a directory with files, each of which holds its own name. A name that ends in a slash is a directory.
func (d *disk) newDir(names ...string) string {
	dir := d.newPath()
	require.NoError(d.t, os.Mkdir(dir, 0o755))
	for _, name := range names {
		parent, file := filepath.Split(dir + "/" + name)
		require.NoError(d.t, os.MkdirAll(parent, 0o755))
		if file != "" {
			d.put(parent+file, name)
		}
	}
	return dir
}

func (d *disk) put(path, content string) {
	require.NoError(d.t, os.WriteFile(path, []byte(content), 0o644))
}

// scan trusts every stamp, as a scan does that comes long after the last write.
func (d *disk) scan(dir string, earlier *tree.Node) *tree.Node {
	root, err := tree.Scan(d.t.Context(), dir, tree.ScanOptions{Sink: d, Earlier: earlier, Synced: time.Now().Add(time.Hour)})
	require.NoError(d.t, err)
	return root
}

// write stores a tree, loads it again, and writes it to a new directory.
func (d *disk) write(root *tree.Node) string {
	listing, err := tree.Store(d, root)
	require.NoError(d.t, err)
	root, err = tree.Load(d, listing)
	require.NoError(d.t, err)
	dir := d.newPath()
	_, err = tree.Write(d.t.Context(), dir, root, d)
	require.NoError(d.t, err)
	return dir
}

// mount has the kernel lay trees over an image, the lowest first. It returns the overlay and the directory of the last.
func (d *disk) mount(image string, layers ...*tree.Node) (view, upper string) {
	dirs := []string{image}
	for _, layer := range layers {
		dirs = append([]string{d.write(layer)}, dirs...)
	}
	view = d.newDir()
	require.NoError(d.t, overlay.Mount(view, dirs[0], d.newDir(), dirs[1:]...))
	return view, dirs[0]
}

// unmount is lazy, since a process that another test forks holds this test's open files until it execs.
func (d *disk) unmount(dir string) {
	require.NoError(d.t, unix.Unmount(dir, unix.MNT_DETACH))
}

func (d *disk) empty(image string) *tree.Node {
	root, err := tree.EmptyLike(image)
	require.NoError(d.t, err)
	return root
}

// describe lists all that a workload can tell of a directory's files, but for the times of access.
func describe(t *testing.T, dir string) (lines []string) {
	firstNames := map[[2]uint64]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		st, name := info.Sys().(*syscall.Stat_t), path[len(dir):]
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = fmt.Sprintf("%x", sha256.Sum256(data))
		}
		if key := [2]uint64{st.Dev, st.Ino}; !info.IsDir() && st.Nlink > 1 {
			firstNames[key] = cmp.Or(firstNames[key], name)
			content += " is " + firstNames[key]
		}
		value := make([]byte, 64)
		size, _ := unix.Lgetxattr(path, "user.note", value)
		lines = append(lines, fmt.Sprintf("%q %v %d:%d %d %s %q", name, info.Mode(), st.Uid, st.Gid, st.Mtim, content, value[:max(size, 0)]))
		return nil
	}))
	return lines
}
