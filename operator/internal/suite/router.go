package suite

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
)

var routerTests = []func(*world){
	hostNamesTheActor,
	tokenIsRequiredAndStripped,
	concurrentRequestsCauseOneWake,
	requestWaitsOutASuspend,
	suspendWaitsForARequest,
	noRequestIsLostToSuspends,
	bodySurvivesAClosedIngress,
	streamsAreFlushed,
	webSocketsPass,
	grpcPasses,
}

func hostNamesTheActor(w *world) {
	w.withCoder("a1", "a2")
	w.Equal(answer{http.StatusOK, "a1 1"}, w.request("A1.Default.SLUICE.localhost.:8000"))
	w.apply(document(v1alpha1.KindSandboxTemplate, "mute", "spec: {containers: [{name: app, image: example.com/mute}]}"))
	w.create("sandboxtemplate/mute", "mute")
	w.refuse(standin.Connect, status.Error(codes.Unavailable, "connection refused"))
	for host, want := range map[string]answer{
		"a1.sluice.localhost":       {http.StatusNotFound, "NAME.NAMESPACE.sluice.localhost"},
		"x." + hostOf("a1"):         {http.StatusNotFound, "names no actor"},
		"a1.other.sluice.localhost": {http.StatusNotFound, "not found in namespace other"},
		hostOf("mute"):              {http.StatusBadGateway, "set `port`"},
		hostOf("a2"):                {http.StatusBadGateway, "port 8080: connection refused"},
	} {
		got := w.request(host)
		w.Equal(want.status, got.status, host)
		w.Contains(got.body, want.body)
	}
}

func tokenIsRequiredAndStripped(w *world) {
	w.config.RouterToken, w.config.Domain = "sesame", "Agents.Test"
	w.restart()
	w.withCoder()
	w.NoError(w.tryCreate("a1", coder, v1alpha1.StateSuspended))
	w.worker.Serve(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		fmt.Fprint(out, req.Header["Authorization"], req.Header["Sluice-Authorization"])
	}))
	const host = "a1.default.agents.test"
	for _, headers := range [][]string{
		nil, {"Authorization", "Bearer wrong"}, {"Authorization", "Basic sesame"},
		{"Sluice-Authorization", "Bearer wrong", "Authorization", "Bearer sesame"},
	} {
		w.Equal(http.StatusUnauthorized, w.request(host, headers...).status, headers)
	}
	w.Nil(w.worker.Sandbox("a1"), "a refused caller wakes nothing")
	w.Equal("[] []", w.request(host, "Authorization", "bearer sesame").body)
	w.Equal("[Bearer own] []", w.request(host, "Sluice-Authorization", "Bearer sesame", "Authorization", "Bearer own").body)
}

// call sends a request in the background.
func (w *world) call(name string) (wait func()) {
	return w.background(func() error {
		got, err := w.send(hostOf(name), "body")
		if err == nil && got.status != http.StatusOK {
			err = fmt.Errorf("status %d: %s", got.status, got.body)
		}
		return err
	})
}

func concurrentRequestsCauseOneWake(w *world) {
	w.withCoder()
	w.NoError(w.tryCreate("a1", coder, v1alpha1.StateSuspended))
	boot := w.block(standin.Boot, "")
	var waits []func()
	for range 20 {
		waits = append(waits, w.call("a1"))
	}
	w.reached(boot)
	w.Zero(w.worker.Calls(standin.Connect), "nothing reaches an actor that is not ready")
	boot.open()
	for _, wait := range waits {
		wait()
	}
	w.Equal(1, w.worker.Calls(standin.Restore))
	w.count("a1", 21)
}

func requestWaitsOutASuspend(w *world) {
	w.withCoder("a1")
	checkpoint := w.block(standin.Checkpoint, "")
	suspended := w.background(func() error { _, _, err := w.client.Suspend(w.ctx, ns, "a1"); return err })
	w.reached(checkpoint)
	answered := w.call("a1")
	checkpoint.open()
	suspended()
	answered()
	w.EqualValues(2, w.actor("a1").Status.Activations)
}

func suspendWaitsForARequest(w *world) {
	w.withCoder("a1")
	entered, finish := make(chan struct{}), make(chan struct{})
	w.worker.Serve(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		close(entered)
		_ = standin.Until(req.Context(), finish)
	}))
	answered := w.call("a1")
	w.NoError(standin.Until(w.ctx, entered))
	suspended := w.background(func() error { _, _, err := w.client.Suspend(w.ctx, ns, "a1"); return err })
	w.awaitPhase("a1", v1alpha1.ActorSuspending)
	close(finish)
	answered()
	suspended()
}

func noRequestIsLostToSuspends(w *world) {
	const rounds, callers = 20, 4
	w.withCoder("a1")
	for range rounds {
		var waits []func()
		for range callers {
			waits = append(waits, w.call("a1"))
		}
		w.suspend("a1")
		for _, wait := range append(waits, w.call("a1")) {
			wait()
		}
	}
	w.count("a1", rounds*(callers+1)+1)
}

func bodySurvivesAClosedIngress(w *world) {
	w.withCoder("a1")
	w.worker.Serve(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		_, _ = out.Write(body)
	}))
	var refused atomic.Bool
	w.worker.Inject(standin.Connect, func(context.Context, string) error {
		if refused.Swap(true) {
			return nil
		}
		return status.Error(codes.FailedPrecondition, "ingress is not open")
	})
	body := strings.Repeat("0123456789", 100_000)
	got, err := w.send(hostOf("a1"), body)
	w.NoError(err)
	w.True(got == answer{http.StatusOK, body}, "status %d and %d bytes", got.status, len(got.body))
}

func streamsAreFlushed(w *world) {
	w.withCoder("a1")
	w.worker.Serve(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		out.Header().Set("Content-Length", "1000")
		fmt.Fprintln(out, req.Host, req.URL.RequestURI())
		_ = http.NewResponseController(out).Flush()
		<-req.Context().Done()
	}))
	req, err := http.NewRequestWithContext(w.ctx, http.MethodGet, w.router.URL+"/a%2Fb?x=1;y", nil)
	w.NoError(err)
	req.Host = hostOf("a1")
	resp, err := w.router.Client().Do(req)
	w.NoError(err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	w.NoError(err)
	w.Equal(hostOf("a1")+" /a%2Fb?x=1;y\n", line)
}

func webSocketsPass(w *world) {
	w.withCoder("a1")
	w.worker.Serve(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		if socket, err := websocket.Accept(out, req, nil); err == nil {
			conn := websocket.NetConn(w.ctx, socket, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}))
	socket, _, err := websocket.Dial(w.ctx, w.router.URL, &websocket.DialOptions{Host: hostOf("a1")}) //nolint:bodyclose // The socket owns the body.
	w.NoError(err)
	defer socket.Close(websocket.StatusNormalClosure, "")
	for _, message := range []string{"one", "two"} {
		w.NoError(socket.Write(w.ctx, websocket.MessageText, []byte(message)))
		_, echo, err := socket.Read(w.ctx)
		w.NoError(err)
		w.Equal(message, string(echo))
	}
}

func grpcPasses(w *world) {
	w.withCoder("a1")
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	w.worker.Serve(server)
	conn, err := grpc.NewClient("passthrough:"+w.router.Listener.Addr().String(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority(hostOf("a1")))
	w.NoError(err)
	defer conn.Close()
	client := grpc_health_v1.NewHealthClient(conn)
	checked, err := client.Check(w.ctx, &grpc_health_v1.HealthCheckRequest{})
	w.NoError(err)
	w.Equal(grpc_health_v1.HealthCheckResponse_SERVING, checked.GetStatus())
	_, err = client.Check(w.ctx, &grpc_health_v1.HealthCheckRequest{Service: "unknown"})
	w.Equal(codes.NotFound, status.Code(err))
}
