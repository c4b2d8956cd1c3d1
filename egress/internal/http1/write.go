package http1

import (
	"io"
	"strconv"
	"sync"
)

const (
	// flushAt bounds what a Writer holds back.
	flushAt    = 16 << 10
	bufferSize = 64 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Writer writes messages, and frames their bodies itself. It holds a buffer only between a write and the next flush.
// The Fields of a head must be EndToEnd ones.
type Writer struct {
	W io.Writer

	pooled  *[bufferSize]byte
	buf     []byte
	chunked bool
}

// Request begins a request.
func (w *Writer) Request(r *Request) {
	w.add(r.Method, " ", r.Target, " HTTP/1.1\r\nHost: ", r.Host, "\r\n")
	w.head(&r.Head)
}

// Response begins a response.
func (w *Writer) Response(r *Response) {
	w.add("HTTP/1.1 ")
	w.buf = strconv.AppendInt(w.buf, int64(r.Status), 10)
	w.add(" ", r.Reason, "\r\n")
	w.head(&r.Head)
}

func (w *Writer) head(h *Head) {
	w.fields(h.Fields)
	switch w.chunked = h.Chunked; {
	case h.Chunked:
		w.add("Transfer-Encoding: chunked\r\n")
	case h.Length != NoLength:
		w.add("Content-Length: ")
		w.buf = strconv.AppendInt(w.buf, h.Length, 10)
		w.add("\r\n")
	}
	switch {
	case h.Upgrade != "":
		w.add("Connection: Upgrade\r\nUpgrade: ", h.Upgrade, "\r\n")
	case h.Close:
		w.add("Connection: close\r\n")
	case h.Legacy:
		w.add("Connection: keep-alive\r\n")
	}
	w.add("\r\n")
}

// Write adds to the body.
func (w *Writer) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if !w.chunked && len(w.buf) == 0 && len(p) >= flushAt {
		return w.W.Write(p)
	}
	w.add()
	if w.chunked {
		w.buf = append(strconv.AppendInt(w.buf, int64(len(p)), 16), "\r\n"...)
	}
	w.buf = append(w.buf, p...)
	if w.chunked {
		w.add("\r\n")
	}
	if len(w.buf) >= flushAt {
		return len(p), w.Flush()
	}
	return len(p), nil
}

// End completes the message and flushes it. Only a chunked message can carry the trailer.
func (w *Writer) End(trailer Fields) error {
	if w.chunked {
		w.add("0\r\n")
		w.fields(trailer)
		w.add("\r\n")
		w.chunked = false
	}
	return w.Flush()
}

// Flush sends what has been written.
func (w *Writer) Flush() error {
	if w.pooled == nil {
		return nil
	}
	_, err := w.W.Write(w.buf)
	buffers.Put(w.pooled)
	w.pooled, w.buf = nil, nil
	return err
}

func (w *Writer) fields(fs Fields) {
	for _, f := range fs {
		w.add(f.Name, ": ", f.Value, "\r\n")
	}
}

func (w *Writer) add(parts ...string) {
	if w.pooled == nil {
		w.pooled = buffers.Get().(*[bufferSize]byte)
		w.buf = w.pooled[:0]
	}
	for _, s := range parts {
		w.buf = append(w.buf, s...)
	}
}
