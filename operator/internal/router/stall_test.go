package router

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const testStall = time.Minute

// proxied is an actor's server behind the proxy, on connections in memory.
type proxied struct {
	*testing.T
	front *bufconn.Listener
	// open counts the connections to the actor, each of which keeps it from idling.
	open atomic.Int32
}

func serveInMemory(t *testing.T, handler http.HandlerFunc) *bufconn.Listener {
	listener := bufconn.Listen(256 << 10)
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return listener
}

type countedConn struct {
	net.Conn
	closed atomic.Bool
	open   *atomic.Int32
}

func (c *countedConn) Close() error {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
	}
	return c.Conn.Close()
}

func withProxy(t *testing.T, app http.HandlerFunc, test func(*proxied)) {
	synctest.Test(t, func(t *testing.T) {
		p := &proxied{T: t}
		proxy := proxyTo(t, app, &p.open)
		p.front = serveInMemory(t, func(w http.ResponseWriter, req *http.Request) {
			if err := proxy.serve(w, req, &v1alpha1.Actor{}, 80, testStall); errors.Is(err, errCallerStalled) {
				w.WriteHeader(http.StatusRequestTimeout)
			}
		})
		// The clock stops when this returns, and the servers' last timers have yet to fire.
		defer time.Sleep(testStall)
		test(p)
	})
}

// send writes the start of an HTTP/1 request.
func (p *proxied) send(headers, body string) (net.Conn, *bufio.Reader) {
	conn, err := p.front.Dial()
	require.NoError(p, err)
	p.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a1\r\n"+headers+"\r\n\r\n"+body)
	require.NoError(p, err)
	return conn, bufio.NewReader(conn)
}

// sendHTTP2 makes a request whose body has no known length.
func (p *proxied) sendHTTP2(contentType string, body io.Reader) (*http.Response, error) {
	transport := &http.Transport{
		Protocols:   new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return p.front.DialContext(ctx) },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return (&http.Client{Transport: transport}).Post("http://a1/", contentType, body)
}

func (p *proxied) assertCutAtTheLimit() {
	time.Sleep(testStall - time.Second)
	assert.EqualValues(p, 1, p.open.Load(), "connections before the limit")
	time.Sleep(5 * time.Second)
	assert.Zero(p, p.open.Load(), "connections after it")
}

const (
	upgrade = "Connection: Upgrade\r\nUpgrade: test"
	noBody  = "Content-Length: 0"
	chunked = "Transfer-Encoding: chunked"
)

// answer begins a response, or accepts an upgrade, and returns the two directions.
func answer(w http.ResponseWriter, req *http.Request) (from io.Reader, to io.Writer) {
	control := http.NewResponseController(w)
	if req.Header.Get("Upgrade") == "" {
		_, _ = control.EnableFullDuplex(), control.Flush()
		return req.Body, w
	}
	conn, _, _ := control.Hijack() // It cannot fail over HTTP/1.
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n"+upgrade+"\r\n\r\n")
	return conn, conn
}

func endless(w http.ResponseWriter, req *http.Request) {
	_, to := answer(w, req)
	// The proxy's first flush must not wait behind a blocked write: a goroutine that waits for a mutex stops synctest's clock.
	time.Sleep(time.Millisecond)
	for chunk, err := make([]byte, 16<<10), error(nil); err == nil; {
		_, err = to.Write(chunk)
	}
}

func TestACallerThatDoesNotReadIsCutOff(t *testing.T) {
	for name, headers := range map[string]string{"a response": noBody, "an upgraded connection": upgrade} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, endless, func(p *proxied) {
				p.send(headers, "")
				p.assertCutAtTheLimit()
			})
		})
	}
	for _, contentType := range []string{"text/plain", "application/grpc"} {
		t.Run("HTTP/2 "+contentType, func(t *testing.T) {
			withProxy(t, endless, func(p *proxied) {
				resp, err := p.sendHTTP2(contentType, nil)
				require.NoError(p, err)
				defer resp.Body.Close()
				p.assertCutAtTheLimit()
				_, err = io.Copy(io.Discard, resp.Body)
				assert.Error(p, err, "an answer that was cut must not look complete")
			})
		})
	}
}

func echoAtTheEnd(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	_, _ = w.Write(body)
}

func TestACallerThatStallsItsBodyIsCutOff(t *testing.T) {
	for headers, body := range map[string]string{"Content-Length: 9": "half", chunked: "4\r\nhalf\r\n"} {
		t.Run(headers, func(t *testing.T) {
			withProxy(t, echoAtTheEnd, func(p *proxied) {
				_, answers := p.send(headers, body)
				p.assertCutAtTheLimit()
				status, _ := answers.ReadString('\n')
				assert.Contains(p, status, "408")
			})
		})
	}
}

func (p *proxied) bodyOf(answers *bufio.Reader) string {
	resp, err := http.ReadResponse(answers, nil)
	require.NoError(p, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(p, err)
	return string(body)
}

func TestASlowActorIsNotCutOff(t *testing.T) {
	withProxy(t, func(w http.ResponseWriter, req *http.Request) {
		time.Sleep(10 * testStall)
		from, to := answer(w, req)
		time.Sleep(10 * testStall)
		_, _ = io.Copy(to, from)
	}, func(p *proxied) {
		_, answers := p.send("Content-Length: 4", "slow")
		assert.Equal(p, "slow", p.bodyOf(answers))
	})
}

func TestASlowCallerIsNotCutOff(t *testing.T) {
	withProxy(t, echoAtTheEnd, func(p *proxied) {
		conn, answers := p.send("Content-Length: 5", "")
		for range 5 {
			time.Sleep(testStall - time.Second)
			_, err := io.WriteString(conn, "x")
			require.NoError(p, err)
		}
		assert.Equal(p, "xxxxx", p.bodyOf(answers))
	})
	withProxy(t, endless, func(p *proxied) {
		_, answers := p.send(noBody, "")
		for range 40 {
			time.Sleep(testStall - time.Second)
			_, err := answers.Discard(64 << 10)
			require.NoError(p, err)
		}
	})
}

func TestAStreamMayBeSilent(t *testing.T) {
	echo := func(w http.ResponseWriter, req *http.Request) {
		from, to := answer(w, req)
		_, _ = io.CopyN(to, from, 5)
	}
	for headers, late := range map[string]string{upgrade: "late\n", chunked: "5\r\nlate\n\r\n0\r\n\r\n"} {
		withProxy(t, echo, func(p *proxied) {
			conn, answers := p.send(headers, "")
			time.Sleep(10 * testStall)
			_, err := io.WriteString(conn, late)
			for line := ""; line != "late\n"; line, err = answers.ReadString('\n') {
				require.NoError(p, err, headers)
			}
		})
	}
	// A gRPC server sends no header before its first message.
	withProxy(t, echoAtTheEnd, func(p *proxied) {
		body, upload := io.Pipe()
		time.AfterFunc(10*testStall, func() { upload.Close() })
		resp, err := p.sendHTTP2("application/grpc", io.MultiReader(strings.NewReader("early"), body))
		require.NoError(p, err)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		require.NoError(p, err)
		assert.Equal(p, "early", string(got))
	})
}
