package gateway_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
)

func flush(rw http.ResponseWriter, text string) {
	_, _ = io.WriteString(rw, text)
	_ = http.NewResponseController(rw).Flush()
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestLargeBodiesStreamWholeInConstantMemory(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		size := int64(300 << 20)
		if clientSpeaks == h2 || originSpeaks == h2 {
			size = 48 << 20 // twice the memory allowed below, and HTTP/2 is slow under the race detector
		}
		w := newWorld(t)
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(rw).EnableFullDuplex()
			_, _ = io.Copy(rw, r.Body)
		})
		client := w.actor(withToken).client(clientSpeaks)
		// The block's length is prime, so that a misplaced buffer changes the sum.
		block := make([]byte, 1_000_003)
		_, _ = rand.NewChaCha8([32]byte{}).Read(block)
		var blocks []io.Reader
		for range size/int64(len(block)) + 1 {
			blocks = append(blocks, bytes.NewReader(block))
		}
		before := liveHeap()

		sent, received := crc32.NewIEEE(), crc32.NewIEEE()
		data := io.TeeReader(io.LimitReader(io.MultiReader(blocks...), size), sent)
		body := client.open(client.request(http.MethodPost, "https://api.test/", data))
		for range 4 {
			_, err := io.CopyN(received, body, size/4)
			require.NoError(t, err)
			assert.Less(t, liveHeap(), before+24<<20)
		}
		_, err := body.ReadByte()
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, sent.Sum32(), received.Sum32())
	})
}

func TestAnOriginThatDiesMidwayGivesAnError(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		die := make(chan struct{})
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/sized" {
				rw.Header().Set("Content-Length", "100")
			}
			flush(rw, "half")
			<-die
			panic(http.ErrAbortHandler)
		})
		a := w.actor(withToken)
		for _, path := range []string{"/sized", "/chunked"} {
			client := a.client(clientSpeaks)
			body := client.open(client.request(http.MethodGet, "https://api.test"+path, nil))
			die <- struct{}{}
			_, err := io.ReadAll(body)
			require.Error(t, err)
			assert.Equal(t, audit.Unreachable, a.lastRecord().Cause)
			assert.Equal(t, path, a.lastRecord().Path)
		}
	})
}

func TestAClientThatDiesMidwayGivesTheOriginAnError(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		body, feed := io.Pipe()
		result := make(chan error, 1)
		w.https("api.test:443", originSpeaks, func(_ http.ResponseWriter, r *http.Request) {
			feed.CloseWithError(assert.AnError)
			_, err := io.ReadAll(r.Body)
			result <- err
		})
		client := w.actor(withToken).client(clientSpeaks)
		_, err := client.Do(client.request(http.MethodPost, "https://api.test/", io.MultiReader(strings.NewReader("half"), body))) //nolint:bodyclose // there is no response
		require.Error(t, err)
		require.Error(t, receive(t, result))
	})
}

func TestEveryEventIsFlushed(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		seen := make(chan struct{})
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, _ *http.Request) {
			flush(rw, "")
			for i := range 3 {
				<-seen
				flush(rw, fmt.Sprintf("data: %d\n", i))
			}
		})
		client := w.actor(withToken).client(clientSpeaks)
		events := client.open(client.request(http.MethodGet, "https://api.test/", nil))
		for i := range 3 {
			seen <- struct{}{}
			line, err := events.ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprintf("data: %d\n", i), line)
		}
	})
}

func TestAResponseMayOutlastEveryLimit(t *testing.T) {
	const limit = 750 * time.Millisecond
	w := newWorld(t, withLimits(gateway.Limits{HeaderTimeout: limit, ConnectTimeout: limit}))
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	w.https("api.test:443", both, func(rw http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-release
		hello(rw, r)
	})
	a := w.actor(withToken)
	var clients sync.WaitGroup
	for _, v := range []version{h1, h2} {
		clients.Go(func() { assert.Equal(t, "hello", a.client(v).get("https://api.test/").text) })
		receive(t, arrived)
	}
	// A silent connection that is made later, and times out, shows that the limit has passed.
	a.dial("api.test:443").requireClosed()
	assert.True(t, a.Busy())
	close(release)
	clients.Wait()
}

func TestAClientThatGivesUpEndsTheOriginsRequest(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		ctx, giveUp := context.WithCancel(t.Context())
		ended := make(chan struct{})
		w.https("api.test:443", originSpeaks, func(_ http.ResponseWriter, r *http.Request) {
			giveUp()
			<-r.Context().Done()
			close(ended)
		})
		a := w.actor(withToken)
		client := a.client(clientSpeaks)
		_, err := client.Do(client.request(http.MethodGet, "https://api.test/", nil).WithContext(ctx)) //nolint:bodyclose // there is no response
		require.ErrorIs(t, err, context.Canceled)
		receive(t, ended)
		eventually(t, func() bool { return !a.Busy() }, "the request is no longer in flight")
	})
}

func TestTrailersAndContinuePassBothWays(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			rw.Header().Set("Trailer", "Echo")
			_, _ = rw.Write(body)
			rw.Header().Set("Echo", r.Trailer.Get("Sum")+r.Trailer.Get("X-Key"))
		})
		rule := policy.Rule{Origin: "https://api.test", Credentials: []policy.Credential{{Header: "X-Key", Secret: tokenKey}}}
		client := w.actor(rule).client(clientSpeaks)
		req := client.request(http.MethodPost, "https://api.test/", io.MultiReader(strings.NewReader("data")))
		req.Header.Set("Expect", "100-continue")
		req.Trailer = http.Header{"Sum": {"42"}, "X-Key": {"mine"}}
		r := client.do(req)
		assert.Equal(t, "data", r.text)
		assert.Equal(t, http.Header{"Echo": {"42"}}, r.Trailer)
	})
}

func TestAnAnswerThatComesBeforeTheUploadEndsArrives(t *testing.T) {
	everyPairing(t, func(t *testing.T, clientSpeaks, originSpeaks version) {
		w := newWorld(t)
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Connection", "close")
			http.Error(rw, "too large", http.StatusRequestEntityTooLarge)
		})
		a := w.actor(withToken)
		client := a.client(clientSpeaks)
		rest, feed := io.Pipe()
		defer feed.Close()
		req := client.request(http.MethodPost, "https://api.test/", rest)
		req.ContentLength = 1 << 30
		assert.Equal(t, "too large\n", client.do(req).text)
		eventually(t, func() bool { return !a.Busy() }, "the request is no longer in flight")
	})
}

func echoSocket(rw http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(rw, r, nil)
	if err != nil {
		return
	}
	stream := websocket.NetConn(context.Background(), conn, websocket.MessageText)
	defer stream.Close()
	_, _ = io.WriteString(stream, "hi\n")
	_, _ = io.Copy(stream, stream)
}

func (a *actor) webSocket(url string) *wire {
	a.t.Helper()
	conn, _, err := websocket.Dial(a.t.Context(), url, &websocket.DialOptions{HTTPClient: a.client(h1).Client}) //nolint:bodyclose // the library owns it
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = conn.CloseNow() })
	socket := newWire(a.t, websocket.NetConn(a.t.Context(), conn, websocket.MessageText))
	require.Equal(a.t, "hi\n", socket.line())
	return socket
}

func TestWebSocketFramesFlowBothWays(t *testing.T) {
	w := newWorld(t)
	site := w.https("api.test:443", both, echoSocket)
	w.http("plain.test:80", h1, echoSocket)
	a := w.actor(withToken, allow("http://plain.test"))
	for _, url := range []string{"wss://api.test/live", "ws://plain.test/live"} {
		socket := a.webSocket(url)
		assert.Equal(t, http.StatusSwitchingProtocols, a.lastRecord().Status)
		before := a.Traffic()
		socket.requireEchoes()
		eventually(t, func() bool { return a.Traffic() > before }, "frames count as traffic")
		assert.False(t, a.Busy(), "an idle socket must not hold off a suspend")
	}
	assert.Equal(t, "Bearer "+secretValue, site.last(t).Header.Get("Authorization"))
}

func TestGRPCStatusesAndStreamsArrive(t *testing.T) {
	w := newWorld(t)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(w.serverTLS("api.test:443"))), grpc.UnaryInterceptor(
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			_ = grpc.SetTrailer(ctx, metadata.MD{"saw": metadata.ValueFromIncomingContext(ctx, "authorization")})
			return handler(ctx, req)
		}))
	states := health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, states)
	l := w.listen("api.test:443")
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)

	a := w.actor(withToken)
	conn, err := grpc.NewClient("passthrough:///api.test:443", grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(w.roots, "")),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return a.redirect(ctx, "tcp", address) }))
	require.NoError(t, err)
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(conn)

	for service, want := range map[string]codes.Code{"": codes.OK, "absent": codes.NotFound} {
		var trailer metadata.MD
		_, err = client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service}, grpc.Trailer(&trailer))
		assert.Equal(t, want, status.Code(err), "%v", err)
		assert.Equal(t, []string{"Bearer " + secretValue}, trailer.Get("saw"))
	}
	watch, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	for _, want := range []string{"SERVING", "NOT_SERVING"} {
		update, err := watch.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, update.GetStatus().String())
		states.Shutdown()
	}
}

func TestConcurrentStreamsEachGetTheirOwnResponse(t *testing.T) {
	for originSpeaks, wantDials := range map[version]int{h1: 20, h2: 1} {
		w := newWorld(t)
		var together sync.WaitGroup
		together.Add(20)
		w.https("api.test:443", originSpeaks, func(rw http.ResponseWriter, r *http.Request) {
			together.Done()
			together.Wait()
			_, _ = io.Copy(rw, r.Body)
		})
		client := w.actor(withToken).client(h2)
		// A refused request sets up the one connection that the streams then share.
		client.do(client.request(http.MethodTrace, "https://api.test/", nil))
		var streams sync.WaitGroup
		for i := range 20 {
			streams.Go(func() { assert.Equal(t, fmt.Sprint(i), client.post("https://api.test/", fmt.Sprint(i)).text) })
		}
		streams.Wait()
		assert.Len(t, w.dials(), wantDials)
	}
}
