package gateway_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
)

// framed is a plain HTTP/2 connection to api.test whose frames a test writes itself.
type framed struct {
	*wire
	framer *http2.Framer
	stream uint32
}

func (a *actor) dialHTTP2(settings ...http2.Setting) *framed {
	conn := a.dial("api.test:80").send(http2.ClientPreface)
	c := &framed{wire: conn, framer: http2.NewFramer(conn, conn.r), stream: 1}
	require.NoError(a.t, c.framer.WriteSettings(settings...))
	return c
}

// headers returns the frame that opens the next stream.
func (c *framed) headers(method, path string, whole bool) string {
	var block, out bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for name, value := range map[string]string{":method": method, ":scheme": "http", ":authority": "api.test", ":path": path} {
		require.NoError(c.t, encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: true}))
	}
	c.stream += 2
	require.NoError(c.t, http2.NewFramer(&out, nil).WriteHeaders(http2.HeadersFrameParam{
		StreamID: c.stream, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: whole,
	}))
	return out.String()
}

// awaitAnswer reads up to the header of the newest stream's response.
func (c *framed) awaitAnswer() {
	c.t.Helper()
	for {
		f, err := c.framer.ReadFrame()
		require.NoError(c.t, err)
		if h := f.Header(); h.Type == http2.FrameHeaders && h.StreamID == c.stream {
			return
		}
	}
}

func (c *framed) ask(method, path string) {
	c.t.Helper()
	c.send(c.headers(method, path, true))
	c.awaitAnswer()
}

func (c *framed) requireEnds() {
	c.t.Helper()
	_, err := io.Copy(io.Discard, c.r)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded, "the connection is still open")
}

func TestAnHTTP2MethodOfSeveralWordsIsRefused(t *testing.T) {
	w := newWorld(t)
	w.http("api.test:80", h1, hello)
	a := w.actor(policy.Rule{Origin: "http://api.test", Paths: []string{"/v1/"}})
	a.dialHTTP2().ask("GET /admin?key=value", "/v1/")
	assert.Equal(t, audit.Malformed, a.lastRecord().Cause)
	assert.Empty(t, a.lastRecord().Method)
	assert.Empty(t, w.dials())
}

func TestAnUploadIsCompleteAtItsLengthThoughItsStreamEndsLate(t *testing.T) {
	w := newWorld(t)
	site := w.https("api.test:443", h1, func(rw http.ResponseWriter, r *http.Request) { _, _ = io.Copy(rw, r.Body) })
	a := w.actor(withToken)
	conn := newWire(t, tls.Client(a.dial("api.test:443").Conn, &tls.Config{ServerName: "api.test", RootCAs: w.roots, NextProtos: []string{"h2"}}))
	c := &framed{wire: conn.send(http2.ClientPreface), framer: http2.NewFramer(conn, conn.r), stream: 1}
	require.NoError(t, c.framer.WriteSettings())
	for range 2 {
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for _, f := range [][2]string{{":method", "PUT"}, {":scheme", "https"}, {":authority", "api.test"}, {":path", "/"}, {"content-length", "4"}} {
			require.NoError(t, encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1], Sensitive: true}))
		}
		c.stream += 2
		require.NoError(t, c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.stream, BlockFragment: block.Bytes(), EndHeaders: true}))
		require.NoError(t, c.framer.WriteData(c.stream, false, []byte("body")))
		c.awaitAnswer()
		eventually(t, func() bool { return !a.Busy() }, "the request has ended")
	}
	seen := site.requests()
	require.Len(t, seen, 2)
	assert.Equal(t, seen[0].RemoteAddr, seen[1].RemoteAddr, "the connection to the origin is kept")
}

func TestAStalledHTTP2HeaderIsRefusedButAnIdleConnectionIsNot(t *testing.T) {
	a := newWorld(t, withLimits(gateway.Limits{HeaderTimeout: time.Second})).actor(allow("http://other.test"))
	idle, split := a.dialHTTP2(), a.dialHTTP2()
	idle.ask(http.MethodGet, "/")
	split.send(split.headers(http.MethodGet, "/", false))
	require.NoError(t, split.framer.WriteContinuation(split.stream, true, nil))
	split.awaitAnswer()

	midFrame, betweenFrames := a.dialHTTP2(), a.dialHTTP2()
	midFrame.send(midFrame.headers(http.MethodGet, "/", true)[:12])
	betweenFrames.send(betweenFrames.headers(http.MethodGet, "/", false))
	midFrame.requireEnds()
	betweenFrames.requireEnds()
	idle.ask(http.MethodGet, "/")
	split.ask(http.MethodGet, "/")
	assert.Len(t, a.withCause(audit.LimitExceeded), 2)
}

func TestHTTP2StreamsWithUnreadAnswersAreLimitedAcrossConnections(t *testing.T) {
	const streams = 8
	w := newWorld(t, withLimits(gateway.Limits{Requests: streams / 4}))
	a, noWindow := w.actor(allow("http://other.test")), http2.Setting{ID: http2.SettingInitialWindowSize}
	reader := a.client(h2)
	for range 3 * streams {
		require.NotEmpty(t, reader.get("http://api.test/").text, "an answer that was taken does not count")
	}
	first, second := a.dialHTTP2(noWindow), a.dialHTTP2(noWindow)
	for range streams / 2 {
		first.ask(http.MethodGet, "/")
		second.ask(http.MethodGet, "/")
	}
	require.NoError(t, second.framer.WriteRSTStream(second.stream, http2.ErrCodeCancel))
	second.ask(http.MethodGet, "/")

	second.send(second.headers(http.MethodGet, "/", true))
	second.requireEnds()
	assert.Equal(t, "the actor already has 8 open HTTP/2 streams", a.lastRecord().Detail)
	w.actor(allow("http://other.test")).dialHTTP2(noWindow).ask(http.MethodGet, "/")
	eventually(t, func() bool {
		resp, err := reader.Get("http://api.test/")
		return err == nil && resp.Body.Close() == nil
	}, "a closed connection gives its streams back")
}
