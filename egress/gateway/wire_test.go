package gateway_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
)

// readThrough returns what arrives up to and including end.
func readThrough(r *bufio.Reader, end string) (string, error) {
	var text string
	for !strings.HasSuffix(text, end) {
		line, err := r.ReadString('\n')
		if text += line; err != nil {
			return text, err
		}
	}
	return text, nil
}

// scripted is an origin that reads through end, reports what it read, sends response and closes.
func scripted(w *world, end, response string) <-chan string {
	got := make(chan string, 16)
	w.rawTLS("api.test:443", func(conn net.Conn) {
		text, _ := readThrough(bufio.NewReader(conn), end)
		got <- text
		_, _ = io.WriteString(conn, response)
	})
	return got
}

func TestTheBytesThatTheOriginGets(t *testing.T) {
	const credential = "Authorization: Bearer " + secretValue + "\r\n"
	for name, c := range map[string]struct{ sent, want string }{
		"the target and the spelling and order of fields are kept": {
			"GET /@team%2fname/%zz?a=1;b=%zz HTTP/1.1\r\nHost: API.test:443\r\nz-last: 1\r\nA-FIRST: 2\r\n\r\n",
			"GET /@team%2fname/%zz?a=1;b=%zz HTTP/1.1\r\nHost: API.test:443\r\nz-last: 1\r\nA-FIRST: 2\r\n" + credential + "\r\n",
		},
		"Connection removes the client's fields and no others": {
			"POST / HTTP/1.1\r\nHost: api.test\r\nConnection: Authorization, X-Hop, Content-Length, Host\r\nX-Hop: 1\r\n" +
				"Keep-Alive: 5\r\nProxy-Authorization: p\r\nContent-Length: 2\r\n\r\n\r\n",
			"POST / HTTP/1.1\r\nHost: api.test\r\n" + credential + "Content-Length: 2\r\n\r\n\r\n",
		},
		"an upgrade to HTTP/2 is dropped": {
			"GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n",
			"GET / HTTP/1.1\r\nHost: api.test\r\n" + credential + "\r\n",
		},
		"an absolute target becomes a path": {
			"GET https://api.test?q HTTP/1.1\r\nHost: other.test\r\n\r\n",
			"GET /?q HTTP/1.1\r\nHost: api.test\r\n" + credential + "\r\n",
		},
		"chunks are framed afresh, and a trailer carries no credential": {
			"POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: Chunked\r\n\r\n003;ext=1\r\nabc\r\n0\r\n" +
				"Authorization: mine\r\nHost: other.test\r\nSum: 1\r\n\r\n",
			"POST / HTTP/1.1\r\nHost: api.test\r\n" + credential + "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\nSum: 1\r\n\r\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			got := scripted(w, c.want[len(c.want)-8:], "HTTP/1.1 204 Fine\r\n\r\n")
			r := w.actor(withToken).dialTLS("api.test").send(c.sent).reply()
			assert.Equal(t, "204 Fine", r.Status)
			assert.Equal(t, c.want, receive(t, got))
		})
	}
}

func TestARequestOfUncertainLengthIsRefused(t *testing.T) {
	w := newWorld(t)
	a := w.actor(withToken)
	for _, fields := range []string{
		"Content-Length: 4\r\nTransfer-Encoding: chunked", "Content-Length: 4\r\nContent-Length: 5", "Content-Length: +4",
		"Transfer-Encoding: gzip, chunked", "Transfer-Encoding : chunked", "X: 1\r\n Transfer-Encoding: chunked", "X: 1\rY: 2",
	} {
		conn := a.dialTLS("api.test").send("POST / HTTP/1.1\r\nHost: api.test\r\n" + fields + "\r\n\r\n0\r\n\r\nGET /admin HTTP/1.1\r\nHost: api.test\r\n\r\n")
		conn.reply().requireRefused(t, http.StatusBadRequest, audit.Malformed)
		conn.requireClosed()
	}
	assert.Empty(t, w.dials())

	got := scripted(w, "0\r\n\r\n", "")
	a.dialTLS("api.test").send("POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n").
		reply().requireRefused(t, http.StatusBadRequest, audit.Malformed)
	assert.NotContains(t, receive(t, got), "0\r\n\r\n")
}

func TestTheBodyOfADeniedRequestIsNotReadAsARequest(t *testing.T) {
	w := newWorld(t)
	a := w.actor(policy.Rule{Origin: "https://api.test", Methods: []string{"GET"}})
	const inner = "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"
	conn := a.dialTLS("api.test").send("POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 34\r\n\r\n" + inner)
	conn.reply().requireRefused(t, http.StatusForbidden, audit.MethodNotAllowed)
	conn.requireClosed()
	assert.Empty(t, w.dials())
}

func TestEachPipelinedPlainRequestIsJudgedByItsOwnHost(t *testing.T) {
	w := newWorld(t)
	for _, host := range []string{"a.test", "b.test", "bad.test"} {
		w.http(host+":80", h1, func(rw http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(rw, host) })
	}
	conn := w.actor(allow("http://a.test"), allow("http://b.test")).dial("a.test:80")
	for _, host := range []string{"a.test", "bad.test", "b.test", "a.test"} {
		conn.send("GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n")
	}
	assert.Equal(t, "a.test", conn.reply().text)
	conn.reply().requireRefused(t, http.StatusForbidden, audit.NoRule)
	assert.Equal(t, "b.test", conn.reply().text)
	assert.Equal(t, "a.test", conn.reply().text)
}

func TestTheBytesThatTheClientGets(t *testing.T) {
	const get, legacy = "GET / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n", "GET / HTTP/1.0\r\n\r\n"
	for name, c := range map[string]struct{ request, response, want string }{
		"a body that ends with the connection is chunked": {
			get, "HTTP/1.0 200 OK\r\nx-a: 1\r\n 2\r\n\r\nabc",
			"HTTP/1.1 200 OK\r\nx-a: 1 2\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
		},
		"an HTTP/1.0 client gets no chunks and no interim response": {
			legacy, "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
			"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nabc",
		},
		"interim responses pass": {
			get, "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 304 Same\r\n\r\n",
			"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 304 Same\r\nConnection: close\r\n\r\n",
		},
		"HEAD keeps its length and has no body": {
			"HEAD" + get[3:], "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n",
			"HTTP/1.1 200 OK\r\nContent-Length: 99\r\nConnection: close\r\n\r\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			scripted(w, "\r\n\r\n", c.response)
			got, err := io.ReadAll(w.actor(withToken).dialTLS("api.test").send(c.request))
			require.NoError(t, err)
			assert.Equal(t, c.want, string(got))
		})
	}
}

func TestAnUpgradeThatWasNotAskedForOpensNoTunnel(t *testing.T) {
	w := newWorld(t)
	scripted(w, "\r\n\r\n", "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
	w.actor(withToken).dialTLS("api.test").get("api.test", "/").requireRefused(t, http.StatusBadGateway, audit.Unreachable)
}

func TestOnlyASafeRequestIsRepeatedWhenAKeptConnectionDies(t *testing.T) {
	w := newWorld(t)
	var requests atomic.Int32
	// Each connection answers once, and closes on reading its second request.
	w.rawTLS("api.test:443", func(conn net.Conn) {
		r := bufio.NewReader(conn)
		for _, response := range []string{"HTTP/1.1 204 OK\r\n\r\n", ""} {
			if _, err := readThrough(r, "\r\n\r\n"); err == nil {
				requests.Add(1)
				_, _ = io.WriteString(conn, response)
			}
		}
	})
	conn := w.actor(withToken).dialTLS("api.test")
	assert.Equal(t, http.StatusNoContent, conn.get("api.test", "/").StatusCode)
	assert.Equal(t, http.StatusNoContent, conn.get("api.test", "/").StatusCode)
	conn.send("POST / HTTP/1.1\r\nHost: api.test\r\n\r\n").reply().requireRefused(t, http.StatusBadGateway, audit.Unreachable)
	assert.EqualValues(t, 4, requests.Load())
}

func TestAnIdleConnectionThatTheOriginClosedIsReplaced(t *testing.T) {
	w := newWorld(t)
	closed := make(chan struct{}, 2)
	w.rawTLS("api.test:443", func(conn net.Conn) {
		_, _ = readThrough(bufio.NewReader(conn), "\r\n\r\n")
		_, _ = io.WriteString(conn, "HTTP/1.1 204 OK\r\n\r\n")
		_ = conn.Close()
		closed <- struct{}{}
	})
	conn := w.actor(withToken).dialTLS("api.test")
	for range 2 {
		assert.Equal(t, http.StatusNoContent, conn.send("POST / HTTP/1.1\r\nHost: api.test\r\n\r\n").reply().StatusCode)
		receive(t, closed)
	}
}

func TestPlainHTTP2WithPriorKnowledgeIsJudgedByRequest(t *testing.T) {
	w := newWorld(t)
	site := w.http("svc.test:8080", h2, hello)
	a := w.actor(policy.Rule{Origin: "http://svc.test:8080", Paths: []string{"/ok"}}, allow("http://other.test:8080"))
	client := a.client(h2)
	assert.Equal(t, "hello", client.get("http://svc.test:8080/ok").text)
	assert.Equal(t, 2, site.last(t).ProtoMajor)
	client.get("http://svc.test:8080/no").requireRefused(t, http.StatusForbidden, audit.PathNotAllowed)
	assert.Len(t, site.requests(), 1)
}
