package router

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// proxyTo has one server stand for every actor, and counts the connections to it.
func proxyTo(t *testing.T, app http.HandlerFunc, open *atomic.Int32) *proxy {
	back, p := serveInMemory(t, app), newProxy(nil, nil, slog.New(slog.DiscardHandler))
	p.dialer.open = func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := back.DialContext(ctx)
		open.Add(1)
		return &countedConn{Conn: conn, open: open}, err
	}
	return p
}

func get(t *testing.T, p *proxy, uid types.UID) {
	var actor v1alpha1.Actor
	actor.UID = uid
	assert.NoError(t, p.serve(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), &actor, 80, testStall))
	synctest.Wait()
}

func TestNothingIsKeptOfAnActorWithNoRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }, new(atomic.Int32))
		get(t, p, "a1")
		p.pools.mu.Lock()
		transport := weak.Make(p.pools.actors["a1"].http1)
		p.pools.mu.Unlock()

		time.Sleep(2 * idleTimeout)
		runtime.GC()
		assert.Nil(t, transport.Value())
		runtime.KeepAlive(p)
	})
}

func TestDrainingAnActorClosesOnlyItsConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		p := proxyTo(t, func(http.ResponseWriter, *http.Request) {}, &open)
		for _, uid := range []types.UID{"a1", "a2", "a1", "a2"} {
			get(t, p, uid)
			time.Sleep(idleTimeout / 4)
		}
		require.EqualValues(t, 2, open.Load(), "each actor's connection was used again")

		(&Router{proxy: p}).Drain(t.Context(), "a1")
		assert.EqualValues(t, 1, open.Load())
		time.Sleep(2 * idleTimeout)
		assert.Zero(t, open.Load())
	})
}

func TestALongRequestKeepsItsPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int32
		p := proxyTo(t, func(http.ResponseWriter, *http.Request) { time.Sleep(5 * idleTimeout) }, &open)
		get(t, p, "a1")
		require.EqualValues(t, 1, open.Load())

		(&Router{proxy: p}).Drain(t.Context(), "a1")
		assert.Zero(t, open.Load())
	})
}
