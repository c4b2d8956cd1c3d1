package tree

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/snapshot"
)

// Store stores the listing of a tree, and returns its chunks. The files' own chunks must be in the sink.
func Store(sink Sink, root *Node) (listing []snapshot.ChunkID, _ error) {
	chunks, err := appendChunks(nil, sink, bytes.NewReader(encode(root, false)), 0)
	for _, chunk := range chunks {
		listing = append(listing, chunk.ID)
	}
	return listing, err
}

// KeepContent has a sink keep the chunks of a tree's files.
func KeepContent(sink Sink, root *Node) error {
	for node, first := range root.names() {
		if first && slices.ContainsFunc(node.Chunks, func(c Chunk) bool { return !sink.Keep(c.ID) }) {
			return fmt.Errorf("%w: the content of %q is missing", snapshot.ErrDamaged, node.Name)
		}
	}
	return nil
}

// Load reverses Store.
func Load(source Source, listing []snapshot.ChunkID) (*Node, error) {
	var text, chunk []byte
	for _, id := range listing {
		var err error
		if chunk, err = source.Read(id, chunk[:0]); err != nil {
			return nil, err
		}
		text = append(text, chunk...)
	}
	return decode(text, false)
}

// MarshalIndex returns a tree with its stamps and a checksum, to be kept beside its directory.
func MarshalIndex(root *Node) []byte {
	text := encode(root, true)
	return binary.LittleEndian.AppendUint32(text, crc32.ChecksumIEEE(text))
}

// UnmarshalIndex reverses MarshalIndex. It returns nil for a damaged index, which only makes the next Scan read every file.
func UnmarshalIndex(text []byte) *Node {
	end := len(text) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(text[:end]) != binary.LittleEndian.Uint32(text[end:]) {
		return nil
	}
	root, _ := decode(text[:end], true)
	return root
}

// encode writes each node as signed varints and counted strings, with a directory's entries after it. Only the first name of
// a file has its chunks.
func encode(root *Node, stamps bool) (text []byte) {
	// Growing the text would take as long as writing it.
	const usualNodeBytes, usualChunkBytes = 56, 38
	size := 0
	for n, first := range root.names() {
		if size += usualNodeBytes + len(n.Name); first {
			size += usualChunkBytes * len(n.Chunks)
		}
	}
	text = make([]byte, 0, size)
	numbers := func(values ...int64) {
		for _, value := range values {
			text = binary.AppendVarint(text, value)
		}
	}
	str := func(s string) { text = append(binary.AppendVarint(text, int64(len(s))), s...) }
	for n, first := range root.names() {
		var chunks []Chunk
		if first {
			chunks = n.Chunks
		}
		var opaque int64
		if n.Opaque {
			opaque = 1
		}
		str(n.Name)
		str(n.Target)
		numbers(int64(n.Mode), int64(n.UID), int64(n.GID), n.Modified.Sec, n.Modified.Nsec, n.Accessed.Sec, n.Accessed.Nsec)
		numbers(int64(n.Link), n.Size, opaque, int64(len(n.Xattrs)), int64(len(chunks)), int64(len(n.Children)))
		if stamps {
			numbers(int64(n.stamp.inode), n.stamp.changed)
		}
		for _, x := range n.Xattrs {
			str(x.Name)
			str(x.Value)
		}
		var end int64
		for _, chunk := range chunks {
			numbers(chunk.Offset-end, chunk.Size)
			text, end = append(text, chunk.ID[:]...), chunk.Offset+chunk.Size
		}
	}
	return text
}

func decode(text []byte, stamps bool) (*Node, error) {
	d := &decoder{rest: text, stamps: stamps, links: map[uint64]*Node{}}
	root := d.node(0)
	if d.require(len(d.rest) == 0 && root.isDir()); d.err != nil {
		return nil, fmt.Errorf("%w: the list of its files: %w", snapshot.ErrDamaged, d.err)
	}
	return root, nil
}

var errMalformed = errors.New("it is malformed")

// decoder returns zeros from its first error on.
type decoder struct {
	rest   []byte
	stamps bool
	links  map[uint64]*Node
	budget budget
	err    error
}

func (d *decoder) require(holds bool) {
	if !holds {
		d.rest, d.err = nil, cmp.Or(d.err, errMalformed)
	}
}

func (d *decoder) number(least, most int64) int64 {
	value, size := binary.Varint(d.rest)
	if d.require(size > 0 && value >= least && value <= most); d.err != nil {
		return 0
	}
	d.rest = d.rest[size:]
	return value
}

func (d *decoder) signed() int64 { return d.number(math.MinInt64, math.MaxInt64) }
func (d *decoder) id() uint32    { return uint32(d.number(0, math.MaxUint32)) }
func (d *decoder) count() int    { return int(d.number(0, int64(len(d.rest)))) }

func (d *decoder) time() unix.Timespec {
	return unix.Timespec{Sec: d.signed(), Nsec: d.number(0, 1e9-1)}
}

func (d *decoder) bytes(size int) (data []byte) {
	if d.require(size <= len(d.rest)); d.err == nil {
		data, d.rest = d.rest[:size], d.rest[size:]
	}
	return data
}

func (d *decoder) str() string { return string(d.bytes(d.count())) }

func (d *decoder) node(depth int) *Node {
	n := &Node{Name: d.str()}
	n.Target, n.Metadata = d.str(), Metadata{Mode: d.id(), UID: d.id(), GID: d.id(), Modified: d.time(), Accessed: d.time()}
	n.Link, n.Size, n.Opaque = uint64(d.signed()), d.number(0, math.MaxInt64), d.number(0, 1) == 1
	xattrs, chunks, children := d.count(), d.count(), d.count()
	if d.stamps {
		n.stamp = stamp{uint64(d.signed()), d.signed()}
	}
	for len(n.Xattrs) < xattrs && d.err == nil {
		x := Xattr{d.str(), d.str()}
		d.require(visibleXattr(x.Name))
		n.Xattrs = append(n.Xattrs, x)
	}
	for end := int64(0); len(n.Chunks) < chunks && d.err == nil; {
		chunk := Chunk{Offset: end + d.number(0, n.Size-end)}
		chunk.Size = d.number(1, n.Size-chunk.Offset)
		copy(chunk.ID[:], d.bytes(len(chunk.ID)))
		n.Chunks, end = append(n.Chunks, chunk), chunk.Offset+chunk.Size
	}
	if first := d.links[n.Link]; first != nil {
		n.Chunks = first.Chunks
	} else if n.Link != 0 {
		d.links[n.Link] = n
	}
	d.require(storable(n.kind()) || n.isWhiteout())
	d.require(n.isDir() && n.Link == 0 || children == 0 && !n.Opaque && !n.isDir())
	d.require(n.Target == "" || n.isDir() || n.kind() == unix.S_IFLNK)
	d.err = cmp.Or(d.err, d.budget.admit(n, depth-1))
	for last := ""; len(n.Children) < children && d.err == nil; {
		child := d.node(depth + 1)
		d.require(child.Name > last && validName(child.Name))
		n.Children, last = append(n.Children, child), child.Name
	}
	return n
}

func validName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}
