package blob

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// keptSegments exceeds the number of parts that the S3 client uploads at once.
const keptSegments = 8

// encrypt returns the encrypted form of content, and its size. It keeps random access where content has it.
func (e envelope) encrypt(content io.Reader, size int64) (io.Reader, int64) {
	content = truncate(content, size)
	if section, ok := content.(*io.SectionReader); ok && size != UnknownSize {
		return io.NewSectionReader(&encryptedFile{envelope: e, content: section}, 0, sealedSize(size)), sealedSize(size)
	}
	segments := &encryptedStream{envelope: e, content: content, size: size, buffer: segmentBuffer(size)}
	stream := &segmentReader{next: segments.next, pending: e.header}
	if size == UnknownSize {
		return stream, UnknownSize
	}
	return stream, sealedSize(size)
}

func segmentBuffer(size int64) []byte {
	if size == UnknownSize || size > segmentBytes {
		size = segmentBytes
	}
	return make([]byte, size, size+tagBytes)
}

func errShort(size int64) error {
	return fmt.Errorf("the content is shorter than %d bytes: %w", size, io.ErrUnexpectedEOF)
}

// readUpTo fills buffer, or stops at the end of r. Unlike io.ReadFull, it tells that end from a connection that was cut.
func readUpTo(r io.Reader, buffer []byte) (filled int, _ error) {
	for filled < len(buffer) {
		n, err := r.Read(buffer[filled:])
		if filled += n; err == io.EOF {
			break
		} else if err != nil {
			return filled, err
		}
	}
	return filled, nil
}

// encryptedStream encrypts content that can be read only once.
type encryptedStream struct {
	envelope
	content     io.Reader
	size, index int64
	buffer      []byte
}

// next returns io.EOF with the last segment.
func (s *encryptedStream) next() ([]byte, error) {
	n, err := readUpTo(s.content, s.buffer)
	switch {
	case err != nil:
		return nil, err
	case n < segmentBytes && s.index*segmentBytes+int64(n) < s.size:
		return nil, errShort(s.size)
	case n < segmentBytes:
		err = io.EOF
	}
	s.index++
	return s.seal(s.index-1, s.buffer[:n]), err
}

// encryptedFile encrypts any part of content on demand, for an upload's retries and parallel parts. A segment can be
// encrypted twice with one nonce, which is safe only because content does not change.
type encryptedFile struct {
	envelope
	content *io.SectionReader

	mu sync.Mutex
	// recent has the segments that were last read, oldest first, since a reader takes each in several pieces.
	recent []sealedSegment
}

type sealedSegment struct {
	index int64
	// data has room for any segment of the blob.
	data []byte
}

// ReadAt is called only within the encrypted size.
func (f *encryptedFile) ReadAt(data []byte, offset int64) (n int, _ error) {
	if offset < headerBytes {
		n = copy(data, f.header[offset:])
	}
	for n < len(data) {
		at := offset + int64(n)
		segment, err := f.take(lastSegment(at))
		if err != nil {
			return n, err
		}
		n += copy(data[n:], segment.data[at-segmentOffset(segment.index):])
		f.mu.Lock()
		f.recent = append(f.recent, segment)
		f.mu.Unlock()
	}
	return n, nil
}

// take returns a segment that is the caller's alone until it goes back to recent.
func (f *encryptedFile) take(index int64) (sealedSegment, error) {
	segment := f.reuse(index)
	if segment.data == nil {
		segment.data = segmentBuffer(f.content.Size())
	} else if segment.index == index {
		return segment, nil
	}
	plain := segment.data[:min(segmentBytes, f.content.Size()-index*segmentBytes)]
	if n, err := f.content.ReadAt(plain, index*segmentBytes); n < len(plain) {
		if errors.Is(err, io.EOF) {
			err = errShort(f.content.Size())
		}
		return sealedSegment{}, err
	}
	return sealedSegment{index, f.seal(index, plain)}, nil
}

// reuse removes from recent the segment with this index, or else the oldest if there are enough.
func (f *encryptedFile) reuse(index int64) (segment sealedSegment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.recent, func(s sealedSegment) bool { return s.index == index })
	if i >= 0 || len(f.recent) >= keptSegments {
		i = max(i, 0)
		segment = f.recent[i]
		f.recent = slices.Delete(f.recent, i, i+1)
	}
	return segment
}
