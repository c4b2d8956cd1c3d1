package packs

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// A pack is its stored chunks, an entry for each, and a trailer: a random salt, the number of entries, and magic.
const (
	entryBytes   = sha256.Size + 4 + 4
	saltBytes    = 16
	magic        = "SLUICEP1"
	trailerBytes = saltBytes + 4 + 8

	// tagChars is how much of a pack's ID identifies its scope.
	tagChars = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// entry describes a stored chunk, which begins where the one before it ends.
type entry struct {
	id  format.ChunkID
	end uint32
	// crc is of the stored bytes, so that they can be checked and copied without being decompressed.
	crc uint32
}

// pack is a pack whose entries have been read. It never changes.
type pack struct {
	format.Pack
	entries []entry
}

// scopeTag begins the ID of each pack of a scope, so that a scope's packs are known without opening any.
func scopeTag(scope string) string {
	sum := sha256.Sum256([]byte(scope))
	return hex.EncodeToString(sum[:tagChars/2])
}

func tagOf(id string) string { return id[:tagChars] }

// packID covers the entries and the trailer, and through the entries every chunk. The salt keeps an ID, which a bucket
// shows in plain text, from confirming a guess at the content.
func packID(tag string, footer []byte) string {
	hash := sha256.New()
	hash.Write([]byte(tag))
	hash.Write(footer)
	return (tag + hex.EncodeToString(hash.Sum(nil)))[:format.PackIDChars]
}

func damage(id, what string, args ...any) error {
	return fmt.Errorf("%w: pack %s %s", format.ErrDamaged, id, fmt.Sprintf(what, args...))
}

// readPack reads a pack's entries, and verifies them against its ID.
func readPack(file *os.File, id string) (*pack, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := info.Size()
	if size < trailerBytes || size > format.MaxPackBytes {
		return nil, damage(id, "has %d bytes", size)
	}
	trailer := make([]byte, trailerBytes)
	if err := readAt(file, id, trailer, size-trailerBytes); err != nil {
		return nil, err
	}
	count := int64(binary.BigEndian.Uint32(trailer[saltBytes:]))
	dataBytes := size - trailerBytes - count*entryBytes
	if string(trailer[saltBytes+4:]) != magic || count == 0 || dataBytes < 0 {
		return nil, damage(id, "has no valid trailer")
	}
	footer := make([]byte, size-dataBytes)
	if err := readAt(file, id, footer, dataBytes); err != nil {
		return nil, err
	}
	if packID(tagOf(id), footer) != id {
		return nil, damage(id, "has an index that does not match its ID")
	}
	p := &pack{Pack: format.Pack{ID: id, Size: size}, entries: make([]entry, count)}
	for i := range uint32(count) {
		raw := footer[i*entryBytes:]
		p.entries[i] = entry{format.ChunkID(raw), binary.BigEndian.Uint32(raw[sha256.Size:]), binary.BigEndian.Uint32(raw[sha256.Size+4:])}
		if _, length := p.span(i); length < 1 || length > MaxChunkBytes+1 {
			return nil, damage(id, "has a chunk of %d bytes", length)
		}
	}
	if int64(p.entries[count-1].end) != dataBytes {
		return nil, damage(id, "has another length than its index says")
	}
	return p, nil
}

func readAt(file *os.File, id string, buf []byte, offset int64) error {
	_, err := file.ReadAt(buf, offset)
	if errors.Is(err, io.EOF) {
		return damage(id, "is truncated")
	}
	return err
}

// span returns where an entry's stored bytes are.
func (p *pack) span(i uint32) (offset, length int64) {
	if i > 0 {
		offset = int64(p.entries[i-1].end)
	}
	return offset, int64(p.entries[i].end) - offset
}

// weight is what a chunk adds to the size of its pack.
func (p *pack) weight(i uint32) int64 {
	_, length := p.span(i)
	return length + entryBytes
}

// stored reads and checks an entry's stored bytes, into buf if that is large enough.
func (p *pack) stored(file *os.File, i uint32, buf []byte) ([]byte, error) {
	offset, length := p.span(i)
	buf = slices.Grow(buf[:0], int(length))[:length]
	if err := readAt(file, p.ID, buf, offset); err != nil {
		return nil, err
	}
	if crc32.Checksum(buf, castagnoli) != p.entries[i].crc {
		return nil, damage(p.ID, "does not match its checksum at offset %d", offset)
	}
	return buf, nil
}

// verify reads all of a pack.
func verify(file *os.File, want format.Pack) error {
	p, err := readPack(file, want.ID)
	if err != nil {
		return err
	}
	if p.Size != want.Size {
		return wrongSize(want, p.Size)
	}
	var buf []byte
	for i := range uint32(len(p.entries)) {
		if buf, err = p.stored(file, i, buf); err != nil {
			return err
		}
	}
	return nil
}

func wrongSize(want format.Pack, size int64) error {
	return damage(want.ID, "has %d bytes and should have %d", size, want.Size)
}
