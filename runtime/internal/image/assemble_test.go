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
		require.Equal(f.t, want, describe(f.t, pulled.RootFS))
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

func TestAFileIsCopiedOnlyWhereALinkWouldDiffer(t *testing.T) {
	header := func(kind byte, name, link string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o755, ModTime: time.Unix(1, 0)}
	}
	link := func(change func(*tar.Header)) []byte {
		h := header(tar.TypeLink, "link", "to-d/twin")
		change(&h)
		return archiveOf(t, h)
	}
	later, withACL, withGroup := header(tar.TypeDir, "x", ""), header(tar.TypeDir, "d", ""), header(tar.TypeDir, "d", "")
	later.ModTime = time.Unix(2, 0)
	withACL.PAXRecords = map[string]string{"SCHILY.xattr.system.posix_acl_default": acl}
	withGroup.Mode, withGroup.Gid = 0o2755, 7
	noGroup := header(tar.TypeReg, "d/file", "")
	noGroup.Gid = 1<<32 - 1
	other := archiveOf(t, header(tar.TypeReg, "other", ""))
	base := archiveOf(t, header(tar.TypeReg, "d/file", ""), header(tar.TypeLink, "d/twin", "d/file"), header(tar.TypeSymlink, "to-d", "d"))
	var conflicts [][]byte
	for i := range 4 {
		name := strconv.Itoa(i)
		later.Name = name
		conflicts = append(conflicts, archiveOf(t, later, header(tar.TypeReg, name, "")))
	}

	for name, c := range map[string]struct {
		layers [][]byte
		// shared names those of d/file and other that are links to the layers' files.
		shared []string
	}{
		"a link that changes nothing": {[][]byte{base, link(func(*tar.Header) {})}, []string{"d/file", "other"}},
		"a link with another mode":    {[][]byte{base, link(func(h *tar.Header) { h.Mode = 0o4777 })}, []string{"other"}},
		"a link with another owner":   {[][]byte{base, link(func(h *tar.Header) { h.Uid = 7 })}, []string{"other"}},
		"a link with another group":   {[][]byte{base, link(func(h *tar.Header) { h.Gid = 7 })}, []string{"other"}},
		"a link with another time":    {[][]byte{base, link(func(h *tar.Header) { h.ModTime = time.Unix(2, 0) })}, []string{"other"}},
		"a link with an attribute": {
			[][]byte{base, link(func(h *tar.Header) { h.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": capability} })},
			[]string{"other"},
		},
		"a directory's time through a link": {
			[][]byte{base, archiveOf(t, later, header(tar.TypeSymlink, later.Name, "d/file"))}, []string{"other"},
		},
		"a default ACL below":      {[][]byte{archiveOf(t, withACL), base}, []string{"other"}},
		"an inherited group":       {[][]byte{archiveOf(t, withGroup, noGroup)}, []string{"other"}},
		"a layer that comes twice": {[][]byte{base, link(func(*tar.Header) {}), base}, []string{"other"}},
		"a conflict in each layer": {append(conflicts, base), nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFamily(t)
			first, second := f.pull(other, base), f.pull(append(c.layers, other)...)
			f.check()
			var shared []string
			for _, name := range []string{"d/file", "other"} {
				if os.SameFile(lstat(t, first, name), lstat(t, second, name)) {
					shared = append(shared, name)
				}
			}
			assert.Equal(t, c.shared, shared)
		})
	}
}

func TestAFileWithTooManyLinksIsCopied(t *testing.T) {
	store, links := newStore(t, image.Options{}), t.TempDir()
	base := []file{{Name: "a", Content: "base"}, {Name: "b", Type: tar.TypeLink, Link: "a"}}
	first := store.mustPull(t, layout(t, base))
	// ext4 allows 65,000 links and btrfs 65,535. Where there is no such limit, the file must stay shared.
	var err error
	for i := 0; i < 1<<16 && err == nil; i++ {
		err = os.Link(filepath.Join(first.RootFS, "a"), filepath.Join(links, strconv.Itoa(i)))
	}
	limited := errors.Is(err, syscall.EMLINK)
	require.True(t, limited || err == nil, err)

	for _, room := range []string{"for no link", "for one link"} {
		pulled := store.mustPull(t, layout(t, base, []file{{Name: room}}))
		assert.Equal(t, "base", read(t, pulled, "b"), room)
		assert.True(t, os.SameFile(lstat(t, pulled, "a"), lstat(t, pulled, "b")), room)
		assert.Equal(t, !limited, os.SameFile(lstat(t, first, "a"), lstat(t, pulled, "a")), room)
		require.NoError(t, os.RemoveAll(filepath.Join(links, "0")))
	}
}
