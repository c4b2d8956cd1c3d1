package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
)

const (
	maxLine    = 4 << 10
	maxTrailer = 64 << 10
)

type bodyState uint8

const (
	inData bodyState = iota
	atChunkEnd
	atChunkSize
	inTrailer
	atEnd
)

// Body reads a message's body and removes its framing. A body that ends early gives io.ErrUnexpectedEOF.
type Body struct {
	r       *bufio.Reader
	state   bodyState
	chunked bool
	// left is what remains of the body or the chunk, or NoLength for a body that ends with the connection.
	left        int64
	trailer     Fields
	trailerSize int
}

// Reset makes b read the body that follows h on r. The message must have one.
func (b *Body) Reset(r *bufio.Reader, h *Head) {
	*b = Body{r: r, chunked: h.Chunked, left: h.Length}
	if h.Chunked {
		b.state = atChunkSize
	}
}

// Ready reports whether the next Read returns without waiting for the peer.
func (b *Body) Ready() bool {
	switch b.state {
	case atEnd:
		return true
	case inData:
		return b.r.Buffered() > 0
	}
	buf, _ := b.r.Peek(b.r.Buffered())
	return bytes.IndexByte(buf, '\n') >= 0
}

// Trailer returns the trailer, once Read has returned io.EOF.
func (b *Body) Trailer() Fields { return b.trailer }

// Read returns no bytes and no error after a line of framing, so that Ready is exact and a proxy knows when to flush.
// It returns io.EOF together with the last bytes of a body of known length.
func (b *Body) Read(p []byte) (int, error) {
	switch b.state {
	case atEnd:
		return 0, io.EOF
	case inData:
		return b.readData(p)
	}
	return 0, b.readFraming()
}

func (b *Body) readData(p []byte) (int, error) {
	if b.left == NoLength {
		return b.r.Read(p)
	}
	n, err := b.r.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	switch {
	case b.left > 0:
		return n, unexpected(err)
	case b.chunked:
		b.state = atChunkEnd
		return n, nil
	}
	b.state = atEnd
	return n, io.EOF
}

func (b *Body) readFraming() error {
	raw, err := b.r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) || len(raw) > maxLine {
		return ErrTooLarge
	} else if err != nil {
		return unexpected(err)
	}
	line, ok := bytes.CutSuffix(raw, []byte("\r\n"))
	if !ok || b.state == atChunkEnd && len(line) > 0 {
		return Error("a chunk does not end in CRLF")
	}
	switch {
	case b.state == atChunkEnd:
		b.state = atChunkSize
	case b.state == atChunkSize:
		digits, _, _ := bytes.Cut(line, []byte(";"))
		size, err := strconv.ParseUint(strings.TrimRight(string(digits), " \t"), 16, 63)
		if err != nil {
			return Error("a chunk's size is not a hexadecimal number")
		}
		if b.left, b.state = int64(size), inData; size == 0 {
			b.state = inTrailer
		}
	case len(line) == 0:
		b.state = atEnd
		return io.EOF
	default:
		if b.trailerSize += len(raw); b.trailerSize > maxTrailer {
			return ErrTooLarge
		}
		f, err := parseField(string(line))
		if err != nil {
			return err
		}
		b.trailer = append(b.trailer, f)
	}
	return nil
}
