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

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/actorconn"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const bufferSize = 32 << 10

// proxy speaks HTTP to actors over the worker's Connect streams.
type proxy struct {
	pools    *pools
	template httputil.ReverseProxy
	dialer   *dialer
	trusted  []netip.Prefix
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
	return &proxy{
		dialer: dialer, trusted: trusted,
		pools: &pools{dial: dialer.dial, actors: map[types.UID]*pool{}},
		template: httputil.ReverseProxy{
			FlushInterval: -1, BufferPool: &buffers{}, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		},
	}
}

// address is what a pool files a connection under. It holds the activation, so none is used after its sandbox has gone.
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
	pool, release := p.pools.take(actor.UID)
	defer release()
	reverse := p.template
	reverse.Transport = pool.http1
	if req.ProtoMajor == 2 && isGRPC(req.Header.Get("Content-Type")) {
		reverse.Transport = pool.h2c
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

// buffers is an httputil.BufferPool.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
