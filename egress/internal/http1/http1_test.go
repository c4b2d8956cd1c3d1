package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	limit   = 16 << 10
	post    = "POST / HTTP/1.1\r\nHost: h\r\n"
	chunked = post + "Transfer-Encoding: chunked\r\n\r\n"
)

// requests maps each to its body, or to "!" and a part of its error.
var requests = map[string]string{
	"\r\nGET /%zz HTTP/1.1\nHost: h\n\n":                          "",
	"GET http://h?q HTTP/1.0\r\n\r\n":                             "",
	post + "Content-Length: 2\r\ncontent-length: 2\r\n\r\nabc":    "ab",
	post + "X: " + strings.Repeat("x", 9000) + "\r\n\r\n":         "",
	chunked + "1 ;x\r\na\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n": "a0123456789",
	post + "X: " + strings.Repeat("x", limit) + "\r\n\r\n":        "!too large",
	strings.Repeat("\r\n", limit):                                 "!too large",
	"GET  / HTTP/1.1\r\nHost: h\r\n\r\n":                          "!request line",
	"GET /\tx HTTP/1.1\r\nHost: h\r\n\r\n":                        "!request line",
	"GET / HTTP/1.2\r\nHost: h\r\n\r\n":                           "!version",
	"GET / HTTP/1.1\r\n\r\n":                                      "!one Host",
	"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n":       "!Transfer-Encoding",
	post + "Transfer-Encoding: chun\u212aed\r\n\r\n":              "!Transfer-Encoding",
	post + "Content-Length: 1, 1\r\n\r\n":                         "!one number",
	post + "Content-Length: 9223372036854775808\r\n\r\n":          "!one number",
	post + "X: \x00\r\n\r\n":                                      "!NAME: VALUE",
	post + "Content-Length: 3\r\n\r\nab":                          "!unexpected EOF",
	post:                                                          "!unexpected EOF",
	chunked + "1\na\r\n0\r\n\r\n":                                 "!CRLF",
	chunked + "-1\r\n":                                            "!hexadecimal",
	chunked + "0x1\r\n":                                           "!hexadecimal",
	chunked + "10000000000000001\r\n":                             "!hexadecimal",
	chunked + "1;" + strings.Repeat("x", 5000) + "\r\n":           "!too large",
	chunked + "0\r\n" + strings.Repeat("T: 1\r\n", 20000):         "!too large",
	chunked + "1\r\na\r\n":                                        "!unexpected EOF",
}

// watched fails a test if it is read while a Body has promised not to wait.
type watched struct {
	io.Reader
	t        *testing.T
	promised bool
}

func (w *watched) Read(p []byte) (int, error) {
	require.False(w.t, w.promised, "Ready was true, and Read waited")
	return w.Reader.Read(p)
}

// forward copies a body as a proxy would, and returns it.
func forward(src *watched, r *bufio.Reader, h *Head, hasBody bool, w *Writer) (string, error) {
	var b Body
	var all []byte
	b.Reset(r, h)
	for buf := make([]byte, 100); hasBody; {
		src.promised = b.Ready()
		n, err := b.Read(buf)
		all = append(all, buf[:n]...)
		_, _ = w.Write(buf[:n])
		if hasBody = err == nil; err != nil && err != io.EOF { //nolint:errorlint // io.EOF is never wrapped
			return "", err
		}
	}
	return string(all), w.End(b.Trailer().EndToEnd())
}

func proxyRequest(t *testing.T, in io.Reader) (req Request, body, out string, err error) {
	src := &watched{Reader: in, t: t}
	r := bufio.NewReader(src)
	if err := ReadRequest(r, limit, &req); err != nil {
		return req, "", "", err
	}
	var sent strings.Builder
	w := &Writer{W: &sent}
	req.Fields = req.Fields.EndToEnd()
	w.Request(&req)
	body, err = forward(src, r, &req.Head, req.HasBody(), w)
	return req, body, sent.String(), err
}

func TestRequestsAreReadAlikeHoweverTheyArrive(t *testing.T) {
	for text, want := range requests {
		for _, in := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			_, body, _, err := proxyRequest(t, in)
			if says, bad := strings.CutPrefix(want, "!"); bad {
				require.ErrorContains(t, err, says, "%.80q", text)
			} else {
				require.NoError(t, err, "%.80q", text)
				assert.Equal(t, want, body)
			}
		}
	}
}

// FuzzRequest checks that net/http finds, in what is passed on, the one request that was judged.
func FuzzRequest(f *testing.F) {
	for text := range requests {
		f.Add(text[:min(len(text), 300)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		req, body, out, err := proxyRequest(t, strings.NewReader(text))
		if err != nil || req.Target[0] != '/' {
			return
		}
		// net/http is stricter about targets and trailers, which have no bearing on where a request ends.
		r := bufio.NewReader(strings.NewReader(strings.Replace(out, " "+req.Target+" ", " / ", 1)))
		theirs, err := http.ReadRequest(r)
		if err != nil {
			require.ErrorContains(t, err, "trailer")
			return
		}
		got, err := io.ReadAll(theirs.Body)
		if err != nil {
			require.ErrorContains(t, err, "trailer")
			return
		}
		require.Equal(t, []string{req.Method, req.Host, body}, []string{theirs.Method, theirs.Host, string(got)})
		_, err = r.ReadByte()
		require.ErrorIs(t, err, io.EOF, "bytes follow the request")
	})
}

// FuzzResponse checks that what is passed on reads back as the same response.
func FuzzResponse(f *testing.F) {
	for _, text := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab", "HTTP/1.0 200\r\nA: 1\r\n\t2\r\n\r\nab", "HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "HTTP/1.1 99 No\r\n\r\n",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		pass := func(data []byte) (status int, body string, out []byte, err error) {
			src := &watched{Reader: bytes.NewReader(data), t: t}
			r := bufio.NewReader(src)
			var resp Response
			if err := ReadResponse(r, 2*len(data), http.MethodGet, &resp); err != nil {
				return 0, "", nil, err
			}
			var sent bytes.Buffer
			w := &Writer{W: &sent}
			resp.Fields = resp.Fields.EndToEnd()
			w.Response(&resp)
			body, err = forward(src, r, &resp.Head, !resp.NoBody, w)
			return resp.Status, body, sent.Bytes(), err
		}
		status, body, out, err := pass(data)
		if err != nil {
			return
		}
		statusAgain, bodyAgain, _, err := pass(out)
		require.NoError(t, err)
		require.Equal(t, status, statusAgain)
		require.Equal(t, body, bodyAgain)
	})
}
