package image_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/runtime/internal/overlay"
	"github.com/sluice-dev/sluice/test/fixture/disk"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
)

var seeds = flag.Uint64("seeds", 6, "how many random families of images to compare with a plain unpack")

// Attributes as the kernel encodes them: CAP_NET_RAW, and an ACL that also names user 7.
const (
	capability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	acl        = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\x07\x00\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff"
)

// node is all that a tree says about one name.
type node struct {
	Mode               fs.FileMode
	UID, GID           uint32
	Modified, Accessed int64
	Content            string
	Xattrs             []string
	// FirstName is the first name in the tree of the same inode.
	FirstName string
	// Links is 0 for a directory, since overlayfs gives 1 for any that it merges.
	Links uint64
}

func describe(t *testing.T, root string) map[string]node {
	t.Helper()
	tree, firstNames := map[string]node{}, map[uint64]string{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		name, stat := path[len(root):], info.Sys().(*syscall.Stat_t)
		if _, seen := firstNames[stat.Ino]; !seen {
			firstNames[stat.Ino] = name
		}
		n := node{Mode: info.Mode(), UID: stat.Uid, GID: stat.Gid, FirstName: firstNames[stat.Ino], Xattrs: xattrs(t, path)}
		if info.ModTime().Year() < 2000 { // A later time is that of the unpack.
			n.Modified = info.ModTime().UnixNano()
		}
		if !info.IsDir() {
			n.Links = uint64(stat.Nlink) //nolint:unconvert // It has 32 bits on arm64.
		}
		switch info.Mode().Type() {
		case 0:
			f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOATIME, 0)
			require.NoError(t, err)
			defer f.Close()
			content, err := io.ReadAll(f)
			require.NoError(t, err)
			n.Content, n.Accessed = fmt.Sprintf("%x", sha256.Sum256(content)), stat.Atim.Nano()
		case fs.ModeSymlink:
			n.Content, err = os.Readlink(path)
		}
		tree[name] = n
		return err
	}))
	return tree
}

func xattrs(t *testing.T, path string) (all []string) {
	buffer := make([]byte, 1024)
	n, err := unix.Llistxattr(path, buffer)
	require.NoError(t, err)
	for name := range strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(path, name, buffer)
		require.NoError(t, err)
		all = append(all, fmt.Sprintf("%s=%q", name, buffer[:n]))
	}
	slices.Sort(all)
	return all
}

// archiveOf fills each regular file with a letter that depends on its place.
func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for i, header := range headers {
		header.Format = tar.FormatPAX
		require.NoError(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte{'a' + byte(i)}, int(header.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

// mountAsASandbox mounts an image's layers under an empty one that is like its root, and under others if there are any.
func mountAsASandbox(t *testing.T, pulled *image.Image, others ...string) (root string) {
	t.Helper()
	dir := t.TempDir()
	disk.Mount(t, dir, 1<<20)
	root, upper, work := filepath.Join(dir, "root"), filepath.Join(dir, "upper"), filepath.Join(dir, "work")
	top, err := os.Stat(pulled.Layers[0])
	require.NoError(t, err)
	owner := top.Sys().(*syscall.Stat_t)
	require.NoError(t, errors.Join(os.Mkdir(root, 0o700), os.Mkdir(work, 0o700), os.Mkdir(upper, 0o700),
		os.Chown(upper, int(owner.Uid), int(owner.Gid)), os.Chmod(upper, top.Mode()), os.Chtimes(upper, time.Time{}, top.ModTime())))
	require.NoError(t, overlay.Mount(root, upper, work, append(others, pulled.Layers...)...))
	return root
}

// family pulls images into one store, and compares each with a plain unpack.
type family struct {
	t       *testing.T
	store   testStore
	scratch string
	want    map[*image.Image]map[string]node
}

func newFamily(t *testing.T) *family {
	f := &family{t: t, store: newStoreInMemory(t), scratch: t.TempDir(), want: map[*image.Image]map[string]node{}}
	disk.Mount(t, f.scratch, 16<<20)
	return f
}

func (f *family) unpackPlainly(layers [][]byte) (root string, err error) {
	root = filepath.Join(f.scratch, "root")
	require.NoError(f.t, os.RemoveAll(root))
	return root, image.PlainUnpack(f.t.Context(), root, layers)
}

func (f *family) pull(layers ...[]byte) *image.Image {
	dir := filepath.Join(f.scratch, "layout")
	require.NoError(f.t, os.RemoveAll(dir))
	ref := ociimage.WriteLayout(f.t, dir, "", ociimage.FromLayers(f.t, v1.Config{}, layers...))
	root, err := f.unpackPlainly(layers)
	if err != nil {
		assert.ErrorContains(f.t, f.store.pullError(f.t, ref, image.PullOptions{}), "layer ")
		return nil
	}
	pulled := f.store.mustPull(f.t, ref)
	f.want[pulled] = describe(f.t, root)
	return pulled
}

// check comes after all the pulls, so that it also finds what one did to another's files.
func (f *family) check() {
	require.NotEmpty(f.t, f.want)
	for pulled, want := range f.want {
		require.Equal(f.t, want, describe(f.t, mountAsASandbox(f.t, pulled)))
		require.Equal(f.t, want, describe(f.t, view(f.t, pulled)))
	}
}

func pick[T string | int | int64 | byte | tar.Header](random *rand.Rand, from ...T) T {
	return from[random.IntN(len(from))]
}

// randomHeader draws from few names, so that entries collide.
func randomHeader(random *rand.Rand, earlier []tar.Header) tar.Header {
	name := func() (name string) {
		for range pick(random, 1, 1, 2, 2, 3) {
			name = path.Join(name, pick(random, "a", "b", "c\xff"))
		}
		return pick(random, "", "", "/", "./", "../") + name
	}
	h := tar.Header{
		Name: name(), Mode: pick[int64](random, 0o644, 0o700, 0o4755, 0o2775), Uid: random.IntN(2), Gid: random.IntN(2),
		ModTime: time.Unix(random.Int64N(1e6), random.Int64N(1e9)), AccessTime: time.Unix(random.Int64N(1e6), 0),
		Typeflag:   pick(random, []byte("0000011122555w6o")...),
		PAXRecords: map[string]string{},
	}
	switch kind := random.IntN(6); {
	case kind == 0 && (h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeDir):
		h.PAXRecords["SCHILY.xattr.user.note"] = name()
	case kind == 1:
		h.PAXRecords["SCHILY.xattr.security.capability"] = capability
	case kind == 2 && h.Typeflag == tar.TypeDir:
		h.PAXRecords["SCHILY.xattr.system.posix_acl_default"] = acl
	}
	switch h.Typeflag {
	case tar.TypeReg:
		h.Size = pick[int64](random, 0, 1, 512, 700)
	case tar.TypeSymlink:
		h.Linkname = name()
	case tar.TypeLink:
		h.Linkname = name()
		if len(earlier) > 0 && random.IntN(4) > 0 {
			target := pick(random, earlier...)
			if random.IntN(2) == 0 { // As tar writes a link.
				target.Typeflag, target.Size, target.Name, target.Linkname = tar.TypeLink, 0, h.Name, target.Name
				return target
			}
			h.Linkname = target.Name
		}
	case 'w':
		h.Typeflag, h.Name = tar.TypeReg, path.Join(path.Dir(h.Name), ".wh."+path.Base(h.Name))
	case 'o':
		h.Typeflag, h.Name = tar.TypeReg, path.Join(path.Dir(h.Name), opaque)
	}
	return h
}

// randomLayer returns a layer that can be applied to lower, and adds its headers to earlier.
func (f *family) randomLayer(random *rand.Rand, lower [][]byte, earlier *[]tar.Header) []byte {
	var headers []tar.Header
	for range 12 {
		header := randomHeader(random, *earlier)
		if _, err := f.unpackPlainly(append(slices.Clip(lower), archiveOf(f.t, append(headers, header)...))); err == nil {
			headers, *earlier = append(headers, header), append(*earlier, header)
		}
	}
	return archiveOf(f.t, headers...)
}

func TestRandomImagesOnSharedLayersEqualAPlainUnpack(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, random := newFamily(t), rand.New(rand.NewPCG(seed, 0))
			var earlier []tar.Header
			base := f.randomLayer(random, nil, &earlier)
			left := f.randomLayer(random, [][]byte{base}, &earlier)
			top := f.randomLayer(random, [][]byte{base, left}, &earlier)
			right := f.randomLayer(random, [][]byte{base}, &earlier)
			images := [][][]byte{
				{base}, {base, left}, {base, left, top}, {base, right},
				{base, right, left}, {base, left, base}, {base, top, right, top}, {right, base}, // These may be invalid.
			}
			for _, i := range random.Perm(len(images)) {
				f.pull(images[i]...)
			}
			f.check()
		})
	}
}

func TestHardLinksAcrossLayersEqualAPlainUnpack(t *testing.T) {
	entry := func(kind byte, name, link string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o755, ModTime: time.Unix(1, 0)}
	}
	regular := func(name string) tar.Header { return entry(tar.TypeReg, name, "") }
	link, later := entry(tar.TypeLink, "link", "to-d/twin"), entry(tar.TypeDir, "x", "")
	link.Mode, link.Uid, later.ModTime = 0o4777, 7, time.Unix(2, 0)
	base := archiveOf(t, entry(tar.TypeDir, "d", ""), entry(tar.TypeDir, "e", ""), regular("d/file"), entry(tar.TypeLink, "d/twin", "d/file"),
		entry(tar.TypeLink, "e/third", "d/file"), entry(tar.TypeSymlink, "to-d", "d"), entry(tar.TypeLink, "also-to-d", "to-d"))

	for name, upper := range map[string][]tar.Header{
		"nothing":                           nil,
		"a whiteout":                        {regular("d/.wh.twin")},
		"a whiteout of a symbolic link":     {regular(".wh.to-d")},
		"a replaced name":                   {regular("d/file")},
		"a replaced directory":              {regular(".wh.d"), regular("d/new")},
		"an opaque directory":               {regular("d/" + opaque)},
		"a link with other metadata":        {link},
		"a link whose target then goes":     {link, regular("d/twin")},
		"a directory's time through a link": {later, entry(tar.TypeSymlink, "x", "d/file")},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFamily(t)
			require.NotNil(t, f.pull(base, archiveOf(t, upper...)))
			require.NotNil(t, f.pull(base, archiveOf(t, upper...), archiveOf(t, regular("e/.wh.third"))))
			f.check()
		})
	}
}

func TestALayerThatLeavesHardLinksAloneCopiesNone(t *testing.T) {
	pulled := newStoreInMemory(t).mustPull(t, layout(t, []file{{Name: "d/a"}, {Name: "d/b", Type: tar.TypeLink, Link: "d/a"}}, []file{{Name: "d/c"}}))
	assert.Equal(t, map[string]string{"d/c": ""}, ociimage.Unpacked(t, pulled.Layers[0]))
}

func TestAnImageMayHaveAnyNumberOfLayers(t *testing.T) {
	for count, dirs := range map[int]int{0: 1, 1: 1, 127: 127, 128: 1} {
		layers, want := make([][]file, count), map[string]string{}
		for i := range layers {
			layers[i], want[strconv.Itoa(i)] = []file{{Name: strconv.Itoa(i)}}, ""
		}
		pulled := newStoreInMemory(t).mustPull(t, layout(t, layers...))
		require.Len(t, pulled.Layers, dirs)
		var others []string
		for range 10 {
			others = append(others, t.TempDir())
		}
		assert.Equal(t, want, ociimage.Unpacked(t, mountAsASandbox(t, pulled, others...)))
		assert.Equal(t, want, ociimage.Unpacked(t, view(t, pulled)))
	}
}

func TestAnEntryCannotForgeOverlayMetadata(t *testing.T) {
	forged := func(kind byte, name, attribute, value string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Mode: 0o755, PAXRecords: map[string]string{
			"SCHILY.xattr.trusted.overlay." + attribute: value, "SCHILY.xattr.user.overlay." + attribute: value,
		}}
	}
	forgeries := archiveOf(t,
		forged(tar.TypeDir, "d", "opaque", "y"), forged(tar.TypeDir, "moved", "redirect", "/d"), forged(tar.TypeReg, "file", "metacopy", "y"),
		tar.Header{Typeflag: tar.TypeChar, Name: "devices/zero"}, tar.Header{Typeflag: tar.TypeChar, Name: "devices/wrapped", Devmajor: 1 << 12},
		tar.Header{Typeflag: tar.TypeLink, Name: "devices/link", Linkname: "devices/zero"})
	store := newStoreInMemory(t)
	pull := func(layers ...[]byte) map[string]string {
		ref := ociimage.WriteLayout(t, t.TempDir(), "", ociimage.FromLayers(t, v1.Config{}, layers...))
		return ociimage.Unpacked(t, mountAsASandbox(t, store.mustPull(t, ref)))
	}
	assert.Equal(t, map[string]string{"file": ""}, pull(forgeries))
	lower := ociimage.Tar(t, file{Name: "d/kept"}, file{Name: "file", Content: "lower"}, file{Name: "devices/zero"})
	assert.Equal(t, map[string]string{"file": "", "d/kept": ""}, pull(lower, forgeries))
}

func TestABackupWithoutAttributesBringsBackNoDeletedFile(t *testing.T) {
	original, restored := newStoreInMemory(t), newStoreInMemory(t)
	ref := layout(t, []file{{Name: "d/old"}, {Name: "d/sub/old"}}, []file{{Name: ".wh.d"}, {Name: "d/sub/new"}})
	original.mustPull(t, ref)
	output, err := exec.Command("cp", "-a", "--no-preserve=xattr", original.dir+"/.", restored.dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, map[string]string{"d/sub/new": ""}, ociimage.Unpacked(t, view(t, restored.mustPull(t, ref))))
}

func TestAViewIsReadOnlyAndInNoMountTableAndEndsWithItsImage(t *testing.T) {
	store := newStoreInMemory(t)
	// A mount below a shared one would reach this namespace from any copy of it.
	require.NoError(t, unix.Mount("", store.dir, "", unix.MS_SHARED, ""))
	pulled := store.mustPull(t, onBase(t, "a"))
	root := view(t, pulled)
	assert.ErrorIs(t, os.Remove(filepath.Join(root, "a")), syscall.EROFS)
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	assert.NotContains(t, string(mounts), store.dir+"/")

	pulled.Release()
	assert.NoDirExists(t, root)
	_, err = pulled.View()
	assert.ErrorContains(t, err, "released")
}
