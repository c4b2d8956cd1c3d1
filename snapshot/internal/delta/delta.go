// Package delta owns the encoding of one file as its difference from another, the base.
//
// A delta is a zstd stream of records. Each is two unsigned varints, a length in bytes and a source. Source 0 is
// followed by that many bytes. Source N means that they are the base's, from its page N-1 on.
package delta

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/klauspost/compress/zstd"
)

const (
	// pageBytes divides every host's page size, so a page that gVisor moves in its file stays aligned to it.
	pageBytes = 4096
	// chunkBytes is how much is worked on at once, and bounds a record. It fits in a processor's own cache.
	chunkBytes  = 64 * pageBytes
	windowBytes = 512 << 10
	// maxEncoders bounds the memory of one Encode, at some 8 MiB for each.
	maxEncoders = 4
	// parallelBytes is the size from which several encoders are worth setting up.
	parallelBytes = 32 << 20
)

// ErrInvalid means that a delta cannot be applied to this base.
var ErrInvalid = errors.New("the difference cannot be applied")

// Encode writes the size bytes of target as their difference from base, which may be nil. Nothing outlives the call.
func Encode(to io.Writer, target io.Reader, size int64, base *io.SectionReader) (err error) {
	index, err := newIndex(base)
	if err != nil {
		return err
	}
	encoders := 1
	if size >= parallelBytes {
		encoders = min(runtime.GOMAXPROCS(0), maxEncoders)
	}
	out, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(windowBytes),
		zstd.WithEncoderConcurrency(encoders), zstd.WithConcurrentBlocks(encoders > 1), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	defer func() {
		if closing := out.Close(); err == nil {
			err = closing
		}
	}()
	chunk, theirs := make([]byte, chunkBytes), make([]byte, chunkBytes)
	for ; size > 0; size -= int64(len(chunk)) {
		chunk = chunk[:min(size, chunkBytes)]
		if _, err := io.ReadFull(target, chunk); err != nil {
			return err
		}
		var sources [chunkBytes / pageBytes]uint64
		for i := range len(chunk) / pageBytes {
			sources[i] = index.find(page(chunk, i))
		}
		pages := sources[:(len(chunk)+pageBytes-1)/pageBytes]
		if err := confirm(pages, chunk, theirs, base); err != nil {
			return err
		}
		if err := writeRecords(out, pages, chunk); err != nil {
			return err
		}
	}
	return nil
}

func page(chunk []byte, i int) []byte { return chunk[i*pageBytes:][:pageBytes] }

// runEnd returns the end of the run at start: of pages that are all new, or that follow each other in the base.
func runEnd(sources []uint64, start int) int {
	end, step := start+1, min(sources[start], 1)
	for end < len(sources) && sources[end] == sources[end-1]+step {
		end++
	}
	return end
}

// confirm clears each source whose bytes are not the page's, since the index only knows a short hash.
func confirm(sources []uint64, chunk, theirs []byte, base io.ReaderAt) error {
	for start, end := 0, 0; start < len(sources); start = end {
		if end = runEnd(sources, start); sources[start] == 0 {
			continue
		}
		if _, err := base.ReadAt(theirs[start*pageBytes:end*pageBytes], int64(sources[start]-1)*pageBytes); err != nil {
			return fmt.Errorf("read the base: %w", err)
		}
		for i := start; i < end; i++ {
			if !bytes.Equal(page(chunk, i), page(theirs, i)) {
				sources[i] = 0
			}
		}
	}
	return nil
}

func writeRecords(out io.Writer, sources []uint64, chunk []byte) error {
	header := make([]byte, 0, 2*binary.MaxVarintLen64)
	for start, end := 0, 0; start < len(sources); start = end {
		end = runEnd(sources, start)
		run := chunk[start*pageBytes : min(end*pageBytes, len(chunk))]
		_, err := out.Write(binary.AppendUvarint(binary.AppendUvarint(header, uint64(len(run))), sources[start]))
		if err == nil && sources[start] == 0 {
			_, err = out.Write(run)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Decode writes the size bytes that a delta stands for. It is for the caller to check that they are the right ones.
func Decode(to io.Writer, delta io.Reader, size int64, base *io.SectionReader) error {
	stream, err := zstd.NewReader(delta, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(windowBytes))
	if err != nil {
		return err
	}
	defer stream.Close()
	in, chunk := bufio.NewReader(stream), make([]byte, chunkBytes)
	for size > 0 {
		run, err := readRecord(in, chunk[:min(size, chunkBytes)], base)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		if _, err := to.Write(run); err != nil {
			return err
		}
		size -= int64(len(run))
	}
	return nil
}

func readRecord(in *bufio.Reader, room []byte, base *io.SectionReader) ([]byte, error) {
	length, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, err
	}
	source, err := binary.ReadUvarint(in)
	switch {
	case err != nil:
		return nil, err
	case length == 0 || length > uint64(len(room)):
		return nil, fmt.Errorf("a record has %d bytes", length)
	case source == 0:
		_, err = io.ReadFull(in, room[:length])
	case base == nil || source > uint64(base.Size()/pageBytes):
		return nil, fmt.Errorf("the base has no page %d", source-1)
	default:
		_, err = base.ReadAt(room[:length], int64(source-1)*pageBytes)
	}
	return room[:length], err
}
