package tree

import (
	"errors"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/sluice-dev/sluice/snapshot"
)

// Sink stores chunks. It is safe for concurrent use.
type Sink interface {
	// Put does not keep data.
	Put(data []byte) (snapshot.ChunkID, error)
	// Keep reports whether a chunk is stored already, and if so keeps it.
	Keep(snapshot.ChunkID) bool
}

// Source reads chunks, into buf if that is large enough. It is safe for concurrent use.
type Source interface {
	Read(id snapshot.ChunkID, buf []byte) ([]byte, error)
}

// A chunk ends where a rolling hash of the last 64 bytes has its top bits clear, so bytes that are inserted or removed
// move no later boundary. Chunks average 48 KiB. Other values would still read every stored tree, and share less with it.
const (
	minChunk     = 16 << 10
	maxChunk     = 256 << 10
	boundaryBits = 15
)

var gear = func() (table [256]uint64) {
	fixed := rand.NewPCG(0x736c75696365, 0x74726565)
	for i := range table {
		table[i] = fixed.Uint64()
	}
	return table
}()

// firstChunk returns the length of the chunk that data begins with.
func firstChunk(data []byte) int {
	data = data[:min(len(data), maxChunk)]
	var hash uint64
	for i := minChunk; i < len(data); i++ {
		if hash = hash<<1 + gear[data[i]]; hash>>(64-boundaryBits) == 0 {
			return i + 1
		}
	}
	return len(data)
}

type buffer [4 * maxChunk]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// appendChunks stores all of a stream, which lies at an offset of its file.
func appendChunks(chunks []Chunk, sink Sink, stream io.Reader, offset int64) ([]Chunk, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for held, more := 0, true; more; {
		n, err := io.ReadFull(stream, buf[held:])
		if more = err == nil; !more && !atEnd(err) {
			return nil, err
		}
		data := buf[:held+n]
		for len(data) >= maxChunk || !more && len(data) > 0 {
			size := firstChunk(data)
			id, err := sink.Put(data[:size])
			if err != nil {
				return nil, err
			}
			chunks, offset, data = append(chunks, Chunk{offset, int64(size), id}), offset+int64(size), data[size:]
		}
		held = copy(buf[:], data)
	}
	return chunks, nil
}

// atEnd reports whether io.ReadFull stopped at the end of its stream.
func atEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }
