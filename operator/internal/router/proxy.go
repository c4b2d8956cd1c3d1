package router

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/actorconn"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	// idleTimeout is short because the worker counts an open connection as activity.
	idleTimeout  = time.Second
	idlePerActor = 64
	bufferSize   = 32 << 10
)

// proxy speaks HTTP to actors over the worker's Connect streams.
type proxy struct {
	// http1 carries all but gRPC, since an actor's server need not speak HTTP/2 because its caller does.
	http1, h2c *http.Transport
	template   httputil.ReverseProxy
	dialer     *dialer
	trusted    []netip.Prefix
}

func newProxy(workerOf func(id string) (workerv1.WorkerClient, error), trusted []netip.Prefix, log *slog.Logger) *proxy {
	dialer := &dialer{open: func(ctx context.Context, address string) (net.Conn, error) {
		id, port, err := parseAddress(address)
		if err != nil {
			return nil, err
		}
		worker, err := workerOf(id)
		if err != nil {
			return nil, actorconn.ErrIngressClosed
		}
		return actorconn.Dial(ctx, worker, id, port)
	}}
	transport := func(enable func(*http.Protocols, bool)) *http.Transport {
		t := &http.Transport{
			DialContext: dialer.dial,
			Protocols:   new(http.Protocols), DisableCompression: true,
			IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: idlePerActor,
			ReadBufferSize: bufferSize, WriteBufferSize: bufferSize,
		}
		enable(t.Protocols, true)
		return t
	}
	return &proxy{
		dialer: dialer, trusted: trusted,
		http1: transport((*http.Protocols).SetHTTP1),
		h2c:   transport((*http.Protocols).SetUnencryptedHTTP2),
		template: httputil.ReverseProxy{
			FlushInterval: -1, BufferPool: &buffers{}, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		},
	}
}

// address is the key of a connection pool. It holds the activation, so no connection outlives its sandbox in a pool.
func address(actor *v1alpha1.Actor, port int32) string {
	return fmt.Sprintf("%d.%s:%d", actor.Status.Activations, workerid.Actor(actor), port)
}

func parseAddress(address string) (id string, port uint32, err error) {
	_, rest, _ := strings.Cut(address, ".")
	id, digits, _ := strings.Cut(rest, ":")
	number, err := strconv.ParseUint(digits, 10, 16)
	return id, uint32(number), err
}

// serve proxies one request. After an error nothing has been written to w.
func (p *proxy) serve(w http.ResponseWriter, req *http.Request, actor *v1alpha1.Actor, port int32, stallLimit time.Duration) (err error) {
	reverse := p.template
	reverse.Transport = p.http1
	if req.ProtoMajor == 2 && isGRPC(req.Header.Get("Content-Type")) {
		reverse.Transport = p.h2c
	}
	reverse.Rewrite = func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", address(actor, port), r.In.URL.RawQuery
		p.setForwarded(r)
	}
	reverse.ErrorHandler = func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause }
	if req.ContentLength != 0 {
		// An actor may answer while it is still reading. Where this is not supported it is already so.
		_ = http.NewResponseController(w).EnableFullDuplex()
	}
	guarded, attempt := guard(w, req, stallLimit)
	// The proxy panics to cut an answer short.
	defer func() {
		if guarded.end() && err != nil {
			err = errCallerStalled
		}
	}()
	reverse.ServeHTTP(guarded, attempt)
	return err
}

func isGRPC(contentType string) bool {
	return strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web")
}

func (p *proxy) closeIdle() {
	p.http1.CloseIdleConnections()
	p.h2c.CloseIdleConnections()
}

// buffers is an httputil.BufferPool.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
