package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// HeadBuffered reports whether a whole head can be read from r without waiting.
func HeadBuffered(r *bufio.Reader) bool {
	return bufferedHead(r) > 0
}

// bufferedHead returns the size of the head in r's buffer, or zero if it is incomplete or starts with an empty line.
func bufferedHead(r *bufio.Reader) int {
	buf, _ := r.Peek(r.Buffered())
	for end := 0; ; {
		i := bytes.IndexByte(buf[end:], '\n')
		switch {
		case i < 0, end == 0 && blank(buf[:i+1]):
			return 0
		case blank(buf[end : end+i+1]):
			return end + i + 1
		}
		end += i + 1
	}
}

func blank(line []byte) bool {
	return string(line) == "\r\n" || string(line) == "\n"
}

// readHead returns a head as one string, which the parsed fields then share. Empty lines before it are skipped.
func readHead(r *bufio.Reader, limit int) (string, error) {
	if _, err := r.Peek(1); err != nil {
		return "", err
	}
	if n := bufferedHead(r); n > 0 && n <= limit {
		buf, _ := r.Peek(n)
		head := string(buf)
		_, err := r.Discard(n)
		return head, err
	}
	var head []byte
	for lineStart := 0; ; {
		part, err := r.ReadSlice('\n')
		if limit -= len(part); limit < 0 {
			return "", ErrTooLarge
		}
		head = append(head, part...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err != nil:
			return "", unexpected(err)
		case !blank(head[lineStart:]):
			lineStart = len(head)
		case lineStart == 0:
			head = head[:0]
		default:
			return string(head), nil
		}
	}
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func cutLine(s string) (line, rest string) {
	line, rest, _ = strings.Cut(s, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

// ReadRequest reads a head of at most limit bytes into req, whose Fields it reuses.
func ReadRequest(r *bufio.Reader, limit int, req *Request) error {
	*req = Request{Head: Head{Fields: req.Fields[:0]}}
	head, err := readHead(r, limit)
	if err != nil {
		return err
	}
	line, rest := cutLine(head)
	method, line, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(line, " ")
	if !httpguts.ValidHeaderFieldName(method) || !ValidTarget(target) {
		return Error("the request line is not of the form METHOD TARGET HTTP/1.1")
	}
	req.Method, req.Target = method, target
	if err := req.parse(version, rest, false); err != nil {
		return err
	}
	hosts := 0
	for _, f := range req.Fields {
		if f.Is("Host") {
			req.Host = f.Value
			hosts++
		}
	}
	if hosts > 1 || hosts == 0 && !req.Legacy {
		return Error("the request needs exactly one Host header")
	}
	// The authority of an absolute target takes the place of Host (RFC 9112, section 3.2.2).
	if scheme, authority, ok := strings.Cut(target, "://"); ok && target[0] != '/' && scheme != "" {
		req.Scheme, req.Host, req.Target = strings.ToLower(scheme), authority, "/"
		if i := strings.IndexAny(authority, "/?"); i >= 0 {
			req.Host, req.Target = authority[:i], "/"+strings.TrimPrefix(authority[i:], "/")
		}
	}
	return nil
}

// ValidTarget reports whether target can stand in a request line.
func ValidTarget(target string) bool {
	for i := range len(target) {
		if target[i] <= ' ' || target[i] == 0x7f {
			return false
		}
	}
	return target != ""
}

// ReadResponse reads the head of a response to method into resp, whose Fields it reuses.
func ReadResponse(r *bufio.Reader, limit int, method string, resp *Response) error {
	*resp = Response{Head: Head{Fields: resp.Fields[:0]}}
	head, err := readHead(r, limit)
	if err != nil {
		return err
	}
	line, rest := cutLine(head)
	version, line, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(line, " ")
	status, err := strconv.ParseUint(code, 10, 16)
	if err != nil || len(code) != 3 || status < 100 || !httpguts.ValidHeaderFieldValue(reason) {
		return Error("the status line is not of the form HTTP/1.1 CODE REASON")
	}
	resp.Status, resp.Reason = int(status), reason
	if err := resp.parse(version, rest, true); err != nil {
		return err
	}
	resp.NoBody = Bodiless(method, resp.Status) || resp.Length == 0
	resp.Close = resp.Close || !resp.NoBody && !resp.Chunked && resp.Length == NoLength
	return nil
}

// parse reads the fields and what they say of the framing. A response may have faults that a proxy is allowed to
// repair: folded lines, and a length beside the chunked coding.
func (h *Head) parse(version, lines string, repair bool) error {
	if h.Legacy = version == "HTTP/1.0"; !h.Legacy && version != "HTTP/1.1" {
		return Error("the version is neither HTTP/1.1 nor HTTP/1.0")
	}
	for line, rest := cutLine(lines); line != ""; line, rest = cutLine(rest) {
		if repair && len(h.Fields) > 0 && (line[0] == ' ' || line[0] == '\t') {
			last := h.Fields[len(h.Fields)-1]
			if len(last.Value) > maxLine {
				return ErrTooLarge
			}
			h.Fields, line = h.Fields[:len(h.Fields)-1], last.Name+":"+last.Value+" "+trim(line)
		}
		f, err := parseField(line)
		if err != nil {
			return err
		}
		h.Fields = append(h.Fields, f)
	}
	if err := h.parseFraming(); err != nil {
		return err
	}
	h.Close = h.Fields.HasToken("Connection", "close") || h.Legacy && !h.Fields.HasToken("Connection", "keep-alive")
	if h.Chunked && h.Length != NoLength {
		if !repair {
			return Error("the message has both Content-Length and Transfer-Encoding")
		}
		h.Length, h.Close = NoLength, true
	}
	if !h.Legacy && h.Fields.HasToken("Connection", "upgrade") {
		h.Upgrade = h.Fields.Get("Upgrade")
	}
	return nil
}

func (h *Head) parseFraming() error {
	h.Length = NoLength
	for _, f := range h.Fields {
		switch {
		case f.Is("Content-Length"):
			n, err := strconv.ParseUint(f.Value, 10, 63)
			if err != nil || h.Length != NoLength && h.Length != int64(n) {
				return Error("the Content-Length is not one number")
			}
			h.Length = int64(n)
		case f.Is("Transfer-Encoding"):
			// The length rules out the non-ASCII letters that fold to ASCII ones.
			if h.Chunked || h.Legacy || len(f.Value) != len("chunked") || !strings.EqualFold(f.Value, "chunked") {
				return Error("the only Transfer-Encoding understood is chunked, once, over HTTP/1.1")
			}
			h.Chunked = true
		}
	}
	return nil
}

func parseField(line string) (Field, error) {
	name, value, ok := strings.Cut(line, ":")
	if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return Field{}, Error("a header line is not of the form NAME: VALUE")
	}
	return Field{name, trim(value)}, nil
}
