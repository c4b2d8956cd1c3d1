package tree_test

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/tree"
	"github.com/sluice-dev/sluice/snapshot"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestHostileFilesAreKeptAsTheyAreAndLeadNowhere(t *testing.T) {
	d := newDisk(t)
	outside, dir := d.newDir("secret"), d.newDir("setuid", "-rf", "line\nbreak", "\xff\x1b[2J", ".wh.name", strings.Repeat("n", 255), "locked/inside")
	require.NoError(t, errors.Join(
		os.Symlink(outside, dir+"/absolute"), os.Symlink("../"+filepath.Base(outside)+"/secret", dir+"/relative"), os.Symlink("loop", dir+"/loop"),
		os.Lchown(dir+"/absolute", 9, 9), os.Link(dir+"/relative", dir+"/relative-twin"), unix.Mkfifo(dir+"/fifo", 0o666),
		os.Chown(dir+"/setuid", 1000, 1000), os.Chmod(dir+"/setuid", 0o755|fs.ModeSetuid|fs.ModeSetgid), os.Chmod(dir+"/locked", fs.ModeSticky),
		unix.Setxattr(dir+"/locked", "user.note", []byte("\x00binary"), 0), os.Chtimes(dir+"/-rf", time.Unix(1, 2), time.Unix(-86400, 3)),
	))
	before, want := describe(t, outside), describe(t, dir)
	require.NoError(t, unix.Mknod(dir+"/device", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 5))))
	require.NoError(t, unix.Setxattr(dir+"/setuid", "trusted.overlay.metacopy", nil, 0))

	copied := d.write(d.scan(dir, nil))
	assert.Equal(t, want[1:], describe(t, copied)[1:])
	assert.Equal(t, before, describe(t, outside))
	for _, data := range d.data {
		assert.NotEqual(t, "secret", string(data))
	}
	_, err := unix.Getxattr(copied+"/setuid", "trusted.overlay.metacopy", nil)
	assert.ErrorIs(t, err, unix.ENODATA)
}

func TestAHugeSparseFileCostsOnlyItsData(t *testing.T) {
	d := newDisk(t)
	dir := d.newDir()
	file, err := os.Create(dir + "/sparse")
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("middle"), 5<<40)
	require.NoError(t, errors.Join(err, file.Truncate(15<<40), file.Close()))

	file, err = os.Open(d.write(d.scan(dir, nil)) + "/sparse")
	require.NoError(t, err)
	defer file.Close()
	var st unix.Stat_t
	middle := make([]byte, 6)
	_, err = file.ReadAt(middle, 5<<40)
	require.NoError(t, errors.Join(err, unix.Fstat(int(file.Fd()), &st)))
	assert.Equal(t, "middle", string(middle))
	assert.EqualValues(t, 15<<40, st.Size)
	assert.Less(t, st.Blocks*512, int64(64<<10))
	assert.Less(t, d.read, 64<<10)
}

func TestADeepTreeIsReadAndWrittenWithFewDescriptors(t *testing.T) {
	const depth = 6000
	d := newDisk(t)
	dir := d.newDir("top")
	fd, err := unix.Open(dir, unix.O_DIRECTORY, 0)
	for i := 0; i < depth && err == nil; i++ {
		parent := fd
		if err = unix.Mkdirat(parent, "deep", 0o755); err == nil {
			fd, err = unix.Openat(parent, "deep", unix.O_DIRECTORY, 0)
		}
		unix.Close(parent)
	}
	require.NoError(t, errors.Join(err, unix.Linkat(unix.AT_FDCWD, dir+"/top", fd, "bottom", 0), unix.Close(fd)))

	var open atomic.Int64
	root, err := tree.Scan(t.Context(), dir, tree.ScanOptions{Sink: onPut{d, func() {
		entries, _ := os.ReadDir("/proc/self/fd")
		open.Store(int64(len(entries)))
	}}})
	require.NoError(t, err)
	assert.Less(t, open.Load(), int64(depth/10))
	copied := d.scan(d.write(root), nil)
	assert.True(t, tree.Same(root, copied, "", true))
	nodes := slices.Collect(copied.All())
	require.Len(t, nodes, depth+3)
	assert.NotZero(t, nodes[depth+1].Link)
	assert.Equal(t, nodes[depth+1].Link, nodes[depth+2].Link)
}

type onPut struct {
	tree.Sink
	call func()
}

func (o onPut) Put(data []byte) (snapshot.ChunkID, error) {
	o.call()
	return o.Sink.Put(data)
}

func TestAScanReadsOnlyChangedFilesAndStoresOnlyTheirChanges(t *testing.T) {
	d := newDisk(t)
	dir, large := d.newDir("a/", "b/"), noise(1, 16<<20)
	d.put(dir+"/a/large", string(large))
	d.put(dir+"/b/other", string(noise(2, 1<<20)))
	first := tree.UnmarshalIndex(tree.MarshalIndex(d.scan(dir, nil)))

	d.read, d.stored = 0, 0
	require.NoError(t, os.Rename(dir+"/b", dir+"/c"))
	second := d.scan(dir, first)
	assert.Zero(t, d.read)

	d.put(dir+"/a/large", string(slices.Concat(large[:5<<20], []byte("inserted"), large[5<<20:])))
	third := d.scan(dir, second)
	assert.Equal(t, len(large)+len("inserted"), d.read)
	assert.Less(t, d.stored, 512<<10)

	clear(d.data)
	assert.Equal(t, describe(t, dir), describe(t, d.write(d.scan(dir, third))), "chunks that the store has lost are read again")
}

func TestAFileThatWasJustWrittenIsReadAgainByTheNextScan(t *testing.T) {
	d := newDisk(t)
	begun := time.Now()
	dir := d.newDir("fresh")
	first, err := tree.Scan(t.Context(), dir, tree.ScanOptions{Sink: d, Synced: begun})
	require.NoError(t, err)
	d.scan(dir, first)
	assert.Equal(t, 2*len("fresh"), d.read)
}

func TestADamagedListingIsRefused(t *testing.T) {
	d := newDisk(t)
	file := func(name string) *tree.Node {
		return &tree.Node{Name: name, Metadata: tree.Metadata{Mode: unix.S_IFREG}}
	}
	link := &tree.Node{Name: "link", Metadata: tree.Metadata{Mode: unix.S_IFLNK}, Children: []*tree.Node{file("through")}}
	marked := file("marked")
	marked.Xattrs = []tree.Xattr{{Name: "trusted.overlay.redirect", Value: "/etc"}}
	device := &tree.Node{Name: "disk", Metadata: tree.Metadata{Mode: unix.S_IFBLK}}
	for _, children := range [][]*tree.Node{{file("..")}, {file("a/b")}, {file("")}, {file("a"), file("a")}, {link}, {marked}, {device}} {
		listing, err := tree.Store(d, &tree.Node{Metadata: tree.Metadata{Mode: unix.S_IFDIR}, Children: children})
		require.NoError(t, err)
		_, err = tree.Load(d, listing)
		assert.ErrorIs(t, err, snapshot.ErrDamaged, children[0].Name)
	}

	listing, err := tree.Store(d, d.scan(d.newDir("a/b", "a/c", "d"), nil))
	require.NoError(t, err)
	whole := d.data[listing[0]]
	for size := 1; size < len(whole); size++ {
		d.data[listing[0]] = whole[:size]
		_, err = tree.Load(d, listing)
		require.ErrorIs(t, err, snapshot.ErrDamaged)
	}
}

func TestATreePastALimitIsRefusedByName(t *testing.T) {
	d := newDisk(t)
	root := &tree.Node{Name: "d", Metadata: tree.Metadata{Mode: unix.S_IFDIR}}
	for range 100_002 {
		root = &tree.Node{Name: "d", Metadata: root.Metadata, Children: []*tree.Node{root}}
	}
	listing, err := tree.Store(d, root)
	require.NoError(t, err)
	_, err = tree.Load(d, listing)
	assert.ErrorContains(t, err, "nested more than 100000 deep")
}

func TestTheNamesOfAFileShareItsChunksAndMayBeAsManyAsTheDiskAllows(t *testing.T) {
	const mostNames = 65_000
	d := newDisk(t)
	dir := d.newDir()
	d.put(dir+"/first", string(noise(3, 8<<20)))
	for i := 1; i < mostNames; i++ {
		require.NoError(t, os.Link(dir+"/first", dir+"/"+strconv.Itoa(i)))
	}
	root := d.scan(dir, nil)
	assert.Less(t, len(tree.MarshalIndex(root)), 100*mostNames)
	copied := d.write(root)
	var st unix.Stat_t
	require.NoError(t, unix.Stat(copied+"/first", &st))
	assert.EqualValues(t, mostNames, st.Nlink)
	assert.True(t, tree.Same(root, d.scan(copied, nil), "", true))
}
