package packs

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// builderBuffer gathers small chunks into fewer writes.
const builderBuffer = 256 << 10

// builder writes one pack in the staging area.
type builder struct {
	file      *os.File
	out       *bufio.Writer
	entries   []entry
	dataBytes int64
}

func newBuilder(path string) (*builder, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &builder{file: file, out: bufio.NewWriterSize(file, builderBuffer)}, nil
}

// sizeWith is the size that the pack would have with one more chunk.
func (b *builder) sizeWith(stored []byte) int64 {
	return b.dataBytes + int64(len(stored)) + int64(len(b.entries)+1)*entryBytes + trailerBytes
}

func (b *builder) add(id format.ChunkID, stored []byte) error {
	b.dataBytes += int64(len(stored))
	b.entries = append(b.entries, entry{id, uint32(b.dataBytes), crc32.Checksum(stored, castagnoli)})
	_, err := b.out.Write(stored)
	return err
}

// finish completes the pack and syncs it.
func (b *builder) finish(tag string) (*pack, error) {
	footer := make([]byte, 0, len(b.entries)*entryBytes+trailerBytes)
	for _, e := range b.entries {
		footer = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(footer, e.id[:]...), e.end), e.crc)
	}
	var salt [saltBytes]byte
	rand.Read(salt[:])
	footer = append(binary.BigEndian.AppendUint32(append(footer, salt[:]...), uint32(len(b.entries))), magic...)
	_, err := b.out.Write(footer)
	if err == nil {
		err = b.out.Flush()
	}
	if err == nil {
		err = b.file.Sync()
	}
	// The entries stay in memory for as long as the pack exists, so they are copied to shed their spare capacity.
	return &pack{format.Pack{ID: packID(tag, footer), Size: b.dataBytes + int64(len(footer))}, slices.Clone(b.entries)}, err
}

// discard removes the pack's name in the staging area.
func (b *builder) discard() error { return errors.Join(b.file.Close(), os.Remove(b.file.Name())) }
