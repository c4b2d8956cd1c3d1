// Package decompress undoes the compression of a stream, which it tells by the first bytes and not by a label.
package decompress

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd stream can demand. It is the zstd command's own default limit.
const maxWindow = 128 << 20

// Detect reports whether a stream that starts with head is compressed with gzip or zstd.
func Detect(head []byte) bool {
	return isGzip(head) || isZstd(head)
}

// Reader returns the content of r, which is gzip, zstd or plain. Closing it does not close r.
func Reader(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch {
	case isGzip(head):
		return gzip.NewReader(buffered)
	case isZstd(head):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

func isGzip(head []byte) bool {
	return bytes.HasPrefix(head, []byte{0x1f, 0x8b, 0x08})
}

func isZstd(head []byte) bool {
	skippableFrame := len(head) >= 4 && head[0]&0xf0 == 0x50 && bytes.Equal(head[1:4], []byte{0x2a, 0x4d, 0x18})
	return skippableFrame || bytes.HasPrefix(head, []byte{0x28, 0xb5, 0x2f, 0xfd})
}
