package gateway_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/test/fixture/measure"
)

// BenchmarkGatewayAlone compares the gateway with HAProxy at terminating TLS, setting a header and verifying the origin.
// The client and the origin do as little as they can, so that the proxy dominates. It does its own rounds.
func BenchmarkGatewayAlone(b *testing.B) {
	const request = "GET /v1/items?page=2 HTTP/1.1\r\nHost: api.test\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n"
	const response = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 6\r\n\r\nhello\n"
	w := newWorld(b)
	origin := w.listen("api.test:443")
	serveEach(tls.NewListener(origin, w.serverTLS("api.test:443", "http/1.1")), func(conn net.Conn) {
		for r := bufio.NewReader(conn); skipThrough(r, "\r\n") == nil; {
			_, _ = io.WriteString(conn, response)
		}
	})
	logs := auditlog.Open(b.TempDir(), auditlog.Config{}, slog.Default(), prometheus.NewRegistry())
	defer logs.Close()
	log, release := logs.Acquire("a1")
	defer release()
	a := w.actorWith(func(cfg *gateway.SessionConfig) { cfg.Audit = log.Add }, withToken)
	haproxy := startHAProxy(b, w, origin.Addr().String())
	// rateOf opens the connections, and returns what does one round on them.
	rateOf := func(dial func() (net.Conn, error)) func() float64 {
		conns := make([]net.Conn, 16)
		for i := range conns {
			raw, err := dial()
			require.NoError(b, err)
			conns[i] = tls.Client(raw, &tls.Config{ServerName: "api.test", RootCAs: w.roots})
			b.Cleanup(func() { conns[i].Close() })
		}
		return func() float64 {
			const roundTime = 500 * time.Millisecond
			var count atomic.Int64
			var clients errgroup.Group
			end := time.Now().Add(roundTime)
			for _, conn := range conns {
				clients.Go(func() (err error) {
					for r, sent := bufio.NewReader(conn), []byte(request); err == nil && time.Now().Before(end); count.Add(1) {
						if _, err = conn.Write(sent); err == nil {
							err = skipThrough(r, "hello\n")
						}
					}
					return err
				})
			}
			require.NoError(b, clients.Wait())
			return float64(count.Load()) / roundTime.Seconds()
		}
	}
	ours, theirs, ratio := measure.CompareRates(
		rateOf(func() (net.Conn, error) { return a.redirect(b.Context(), "tcp", "api.test:443") }),
		rateOf(func() (net.Conn, error) { return net.Dial("tcp", haproxy) }))
	measure.Verdict(b, "Requests with a credential, the gateway alone, against HAProxy",
		fmt.Sprintf("%.2f (%.0f and %.0f a second)", ratio, ours, theirs), "at least 0.8", ratio >= 0.8)
}

func skipThrough(r *bufio.Reader, last string) error {
	for {
		if line, err := r.ReadSlice('\n'); err != nil || string(line) == last {
			return err
		}
	}
}

// startHAProxy returns the address on which it listens.
func startHAProxy(b *testing.B, w *world, origin string) string {
	dir := b.TempDir()
	cert := w.ca.Issue(b, "api.test")
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(b, err)
	for name, data := range map[string][]byte{
		"ca.pem": w.ca.PEM,
		"site.pem": append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...),
		"haproxy.cfg": fmt.Appendf(nil, `global
  maxconn 256
listen inject
  mode http
  timeout connect 10s
  timeout client 30s
  timeout server 30s
  bind fd@3 ssl crt site.pem
  http-request set-header Authorization "Bearer %s"
  server origin %s ssl verify required ca-file ca.pem verifyhost api.test
`, secretValue, origin),
	} {
		require.NoError(b, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	l := listen(b)
	socket, err := l.(*net.TCPListener).File()
	require.NoError(b, err)
	defer socket.Close()
	cmd := exec.CommandContext(b.Context(), "haproxy", "-db", "-f", "haproxy.cfg")
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = dir, []*os.File{socket}, os.Stderr
	require.NoError(b, cmd.Start(), "install the haproxy package")
	b.Cleanup(func() { _ = cmd.Wait() })
	require.NoError(b, l.Close())
	return l.Addr().String()
}

// BenchmarkRelay compares a download through the gateway with a direct one.
func BenchmarkRelay(b *testing.B) {
	const block = 1 << 20
	w := newWorld(b)
	origin := w.listen("db.test:9")
	serveEach(origin, func(conn net.Conn) {
		var err error
		for data := make([]byte, block); err == nil; {
			_, err = conn.Write(data)
		}
	})
	a := w.actor(allow("tcp://db.test:9"))
	for _, name := range []string{"sluice", "direct"} {
		b.Run(name, func(b *testing.B) {
			conn, err := net.Dial("tcp", origin.Addr().String())
			if name == "sluice" {
				require.NoError(b, conn.Close())
				conn, err = a.redirect(b.Context(), "tcp", a.lookup("db.test")+":9")
			}
			require.NoError(b, err)
			defer conn.Close()
			b.SetBytes(block)
			for buf := make([]byte, block); b.Loop(); {
				_, err := io.ReadFull(conn, buf)
				require.NoError(b, err)
			}
		})
	}
}

// BenchmarkIdleSession reports what a session costs while its actor does nothing.
func BenchmarkIdleSession(b *testing.B) {
	w := newWorld(b)
	const sessions = 200
	for b.Loop() {
		before := liveHeap()
		var actors []*actor
		for range sessions {
			actors = append(actors, w.actor(withToken))
		}
		b.ReportMetric(float64(liveHeap()-before)/sessions, "heap-B/session")
		for _, a := range actors {
			require.NoError(b, a.Close())
		}
	}
}
