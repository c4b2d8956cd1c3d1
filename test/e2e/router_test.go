package e2e_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// openSocket opens a WebSocket to the workload's echo, through the router.
func openSocket(t *testing.T, d *rig.Daemon, actor string) net.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	socket, _, err := websocket.Dial(ctx, "ws://"+d.Ingress+"/echo", &websocket.DialOptions{Host: rig.Host(actor)}) //nolint:bodyclose // The socket owns it.
	require.NoError(t, err)
	return websocket.NetConn(ctx, socket, websocket.MessageText)
}

func assertEchoes(t *testing.T, conn io.ReadWriter, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
	echo := make([]byte, len(text))
	_, err = io.ReadFull(conn, echo)
	require.NoError(t, err)
	assert.Equal(t, text, string(echo))
}

func TestConcurrentRequestsWakeAnActorOnceAndSuspendsLoseNone(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	const callers, rounds = 20, 3
	var requests sync.WaitGroup
	burst := func() {
		for range callers {
			requests.Go(func() {
				status, body, err := d.Send("a1", "/count")
				assert.NoError(t, err)
				assert.Equal(t, http.StatusOK, status, body)
			})
		}
	}
	r.Must("suspend", "a1")
	burst()
	requests.Wait()
	assert.Equal(t, 2, r.Status("actor/a1").Activations)

	for range rounds {
		suspend := r.Start("suspend", "a1")
		r.Eventually("the suspend has begun", func() bool { return r.Status("actor/a1").Phase != "Running" })
		burst()
		requests.Wait()
		assert.Zero(t, suspend.Wait().Code, suspend.Output())
	}
	assert.Equal(t, callers*(1+rounds), d.State("a1", "/").Count)
}

func TestTheRouterCarriesWebSocketsAndStreams(t *testing.T) {
	r := parallel(t)
	d := withActor(r)
	r.Must("suspend", "a1")
	socket := openSocket(t, d, "a1")
	assertEchoes(t, socket, "woken by a WebSocket")

	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	body, upload := io.Pipe()
	defer upload.Close()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+d.Ingress+"/echo", body)
	require.NoError(t, err)
	req.Host = rig.Host("a1")
	go func() { _, _ = io.WriteString(upload, ">") }()
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadFull(resp.Body, make([]byte, 1))
	require.NoError(t, err)
	for _, text := range []string{"each piece", "comes back before the next is sent"} {
		assertEchoes(t, struct {
			io.Reader
			io.Writer
		}{resp.Body, upload}, text)
	}

	r.Must("delete", "--wait", "actor/a1")
	for _, broken := range []io.Reader{socket, resp.Body} {
		_, err := io.ReadAll(broken)
		assert.Error(t, err, "a stream that was cut must not look complete")
	}
	assert.NoError(t, ctx.Err())
}

func TestTheRouterNeedsATokenOffLoopback(t *testing.T) {
	r := parallel(t)
	// No machine has this address, so nothing could be served on it.
	refused := r.Try("serve", "--ingress", "192.0.2.1:8000")
	assert.NotZero(t, refused.Code)
	assert.Contains(t, refused.Stderr, "add --ingress-token-file")

	d := withActor(r, "--ingress-token-file", r.File("token", "open-sesame\n"))
	r.Must("suspend", "a1")
	statusWith := func(token string) int {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+d.Ingress, nil)
		require.NoError(t, err)
		req.Host, req.Header = rig.Host("a1"), http.Header{"Authorization": {"Bearer " + token}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	assert.Equal(t, http.StatusUnauthorized, statusWith("wrong"))
	assert.Equal(t, "Suspended", r.Status("actor/a1").Phase, "a stranger wakes nothing")
	assert.Equal(t, http.StatusOK, statusWith("open-sesame"))
}
