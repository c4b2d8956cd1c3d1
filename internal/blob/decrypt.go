package blob

import (
	"fmt"
	"io"
)

// decrypter reads a range of an encrypted blob. It returns no byte of a segment before the whole segment is authenticated.
type decrypter struct {
	envelope
	// body begins at the segment index.
	body  io.ReadCloser
	key   string
	index int64
	// skip is the bytes of the first segment that lie before the range, and left is those of the range still to come.
	skip, left int64
	buffer     []byte
}

// next returns io.EOF with the end of the range.
func (d *decrypter) next() ([]byte, error) {
	n, err := readUpTo(d.body, d.buffer)
	if err != nil {
		return nil, err
	}
	segment, err := d.open(d.index, d.buffer[:n])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.key, err)
	}
	last := len(segment) < segmentBytes
	segment = segment[min(d.skip, int64(len(segment))):]
	segment = segment[:min(d.left, int64(len(segment)))]
	d.index, d.skip, d.left = d.index+1, 0, d.left-int64(len(segment))
	if last || d.left == 0 {
		return segment, io.EOF
	}
	return segment, nil
}
