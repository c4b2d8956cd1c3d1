package e2e_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/testca"
)

// largeBodyBytes is many times every buffer and flow-control window on the way.
const largeBodyBytes = 32 << 20

// privateAPI serves packages, streams and a WebSocket, and only to the bearer of the token.
func privateAPI(t *testing.T, token string) http.HandlerFunc {
	mux := http.NewServeMux()
	mux.Handle("/hello", rig.Text("hello"))
	servePackages(t, mux)
	serveStreams(mux)
	return func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "wrong or missing token", http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, req)
	}
}

// servePackages adds a Python index with "greeting" and an npm registry with "@team/greeting".
func servePackages(t *testing.T, mux *http.ServeMux) {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"greeting.py":                     "print('hello from pip')",
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		require.NoError(t, err)
		_, err = io.WriteString(file, content)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	mux.Handle("/greeting-1.0-py3-none-any.whl", rig.Text(wheel.String()))
	mux.Handle("/simple/greeting/", rig.Text(`<!DOCTYPE html><a href="/greeting-1.0-py3-none-any.whl">1.0</a>`))

	const nameAndVersion = `"name": "@team/greeting", "version": "1.0.0"`
	mux.Handle("/greeting.tgz", rig.Text(string(ociimage.Gzip(t, ociimage.Tar(t,
		ociimage.File{Name: "package/package.json", Content: "{" + nameAndVersion + "}"},
		ociimage.File{Name: "package/index.js", Content: "console.log('hello from npm')"},
	)))))
	// This matches only while the slash is still escaped.
	mux.HandleFunc("/npm/@team%2fgreeting", func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(w, `{"name": "@team/greeting", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/greeting.tgz"}}}}`, nameAndVersion, req.Host)
	})
}

func serveStreams(mux *http.ServeMux) {
	seen := make(chan struct{}, 1)
	mux.HandleFunc("/seen", func(http.ResponseWriter, *http.Request) { seen <- struct{}{} })
	mux.HandleFunc("/events", func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: one\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-seen:
			fmt.Fprint(w, "data: two\n\n")
		case <-req.Context().Done():
		}
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, req *http.Request) {
		if socket, err := websocket.Accept(w, req, nil); err == nil {
			conn := websocket.NetConn(req.Context(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	})
	mux.HandleFunc("GET /large", func(w http.ResponseWriter, _ *http.Request) {
		piece := make([]byte, 1<<20)
		for range largeBodyBytes / len(piece) {
			_, _ = w.Write(piece)
		}
	})
	mux.HandleFunc("PUT /large", func(w http.ResponseWriter, req *http.Request) {
		n, err := io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, n, " bytes, error ", err)
	})
	mux.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "the first half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
}

// startForged starts forged.test, whose certificate nobody trusts.
func startForged(t *testing.T, r *rig.Rig) *front.Server {
	options := r.TLS("forged.test")
	options.Certificate = new(testca.New(t).Issue(t, options.Hostname))
	return front.Start(t, options, http.NotFoundHandler())
}

// startGreeter returns the port of a server that speaks first, and then repeats what it was told.
func startGreeter(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprintln(conn, "220 ready")
			said, _ := io.ReadAll(conn)
			fmt.Fprint(conn, "you said ", string(said))
			conn.Close()
		}
	}()
	return portIn(listener.Addr().String())
}

// refusingPort returns a loopback port that is bound and not listening, so that nothing else can take it.
func refusingPort(t *testing.T) string {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(socket) })
	require.NoError(t, unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(socket)
	require.NoError(t, err)
	return itoa(bound.(*unix.SockaddrInet4).Port)
}

func portIn(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// withBearer is a destination whose credential is the key "token" of the Secret "keys".
func withBearer(origin string) string {
	return `{origin: "` + origin + `", authentication: {header: Authorization, prefix: "Bearer ", secretKeyRef: {name: keys, key: token}}}`
}
