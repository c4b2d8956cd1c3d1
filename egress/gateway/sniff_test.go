package gateway

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var openings = map[string]opening{
	"":                                  undecided,
	"GE":                                undecided,
	"GET / HTTP/1.":                     undecided,
	"GET / HTTP/1.1\r\n":                opensHTTP1,
	"M-SEARCH * HTTP/1.0\n":             opensHTTP1,
	"GET /" + strings.Repeat("x", 4000): opensHTTP1,
	"PRI * HTTP/2.0\r\n":                opensHTTP2,
	"\x16\x03":                          opensTLS,
	"SSH-2.0-OpenSSH_9.2 Debian\r\n":    opensOther,
	"GET key\r\n":                       opensOther,
	"*1\r\n":                            opensOther,
	"\x00\x00\x00\x08":                  opensOther,
	strings.Repeat("x", 4000):           opensOther,
}

func TestOpeningsAreToldApart(t *testing.T) {
	for first, want := range openings {
		assert.Equal(t, want, classify([]byte(first)), "%.30q", first)
	}
}

// canned is a connection that reads from r and writes to w.
type canned struct {
	net.Conn
	r io.Reader
	w io.Writer
}

func (c canned) Read(p []byte) (int, error) { return c.r.Read(p) }

func (c canned) Write(p []byte) (int, error) { return c.w.Write(p) }

// FuzzSniffing checks that finding out what a connection is sends nothing, loses nothing and stays bounded.
func FuzzSniffing(f *testing.F) {
	for first := range openings {
		f.Add([]byte(first))
	}
	var clientHello bytes.Buffer
	require.Error(f, tls.Client(canned{r: strings.NewReader(""), w: &clientHello}, &tls.Config{ServerName: "api.test"}).Handshake())
	f.Add(clientHello.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 4 << 10
		var sent bytes.Buffer
		conn := &tape{Conn: canned{r: iotest.OneByteReader(bytes.NewReader(data)), w: &sent}}
		if kind, _ := conn.sniff(); kind == opensTLS {
			h, err := conn.readHello(limit)
			require.NotEqual(t, h == nil, err == nil)
		}
		require.LessOrEqual(t, len(conn.seen), limit)
		replayed, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, replayed))
		require.Zero(t, sent.Len())
	})
}
