package packs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

// MaxChunkBytes bounds a chunk before its compression.
const MaxChunkBytes = 4 << 20

// windowBytes is the size of the longest chunks that files are cut into. An encoder allocates all of it.
const windowBytes = 256 << 10

// The first byte of a stored chunk says how the rest is encoded.
const (
	encodingRaw byte = iota
	encodingZstd
)

var (
	// These are pooled so that an idle worker keeps none. An encoder holds a window, and a decoder its last caller's buffer.
	encoders, decoders sync.Pool
	// buffers are for chunks in their stored form.
	buffers = sync.Pool{New: func() any { return new([]byte) }}
)

// chunkID hashes the scope's length too, so that no content can pass for the end of another scope's name.
func chunkID(scope string, data []byte) (id format.ChunkID) {
	hash := sha256.New()
	hash.Write(append(binary.BigEndian.AppendUint64(nil, uint64(len(scope))), scope...))
	hash.Write(data)
	hash.Sum(id[:0])
	return id
}

func takeEncoder() (*zstd.Encoder, error) {
	if pooled, ok := encoders.Get().(*zstd.Encoder); ok {
		return pooled, nil
	}
	// The fastest level passes over incompressible data quickly. A chunk's ID makes zstd's own checksum redundant.
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(windowBytes), zstd.WithLowerEncoderMem(true))
}

func takeDecoder() (*zstd.Decoder, error) {
	if pooled, ok := decoders.Get().(*zstd.Decoder); ok {
		return pooled, nil
	}
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxChunkBytes))
}

// encode returns the stored form of data, in buf if that is large enough.
func encode(data, buf []byte) ([]byte, error) {
	compressor, err := takeEncoder()
	if err != nil {
		return nil, err
	}
	defer encoders.Put(compressor)
	if buf = compressor.EncodeAll(data, append(buf[:0], encodingZstd)); len(buf) <= len(data) {
		return buf, nil
	}
	return append(append(buf[:0], encodingRaw), data...), nil
}

// decode reverses encode, and verifies the result against its ID.
func decode(scope string, id format.ChunkID, stored, buf []byte) ([]byte, error) {
	decompressor, err := takeDecoder()
	if err != nil {
		return nil, err
	}
	defer decoders.Put(decompressor)
	switch stored[0] {
	case encodingRaw:
		buf = append(buf[:0], stored[1:]...)
	case encodingZstd:
		buf, err = decompressor.DecodeAll(stored[1:], buf[:0])
	default:
		err = fmt.Errorf("its encoding %d is unknown", stored[0])
	}
	if err == nil && chunkID(scope, buf) != id {
		err = errors.New("it does not match its ID")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: chunk %x: %w", format.ErrDamaged, id, err)
	}
	return buf, nil
}
