package router

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// idleTimeout is short because the worker counts an open connection as activity.
	idleTimeout  = time.Second
	idlePerActor = 64
)

// pools has a connection pool for each actor that had a request within idleTimeout. One pool for all would grow with
// every activation: an http.Transport remembers each address whose last connection it could not keep.
type pools struct {
	dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu     sync.Mutex
	actors map[types.UID]*pool
}

type pool struct {
	// http1 carries all but gRPC, since an actor's server need not speak HTTP/2 because its caller does.
	http1, h2c *http.Transport

	// pools.mu guards these two.
	requests int
	expiry   *time.Timer
}

// take returns an actor's pool, for one request.
func (ps *pools) take(actor types.UID) (p *pool, release func()) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p = ps.actors[actor]; p == nil {
		p = &pool{http1: ps.newTransport((*http.Protocols).SetHTTP1), h2c: ps.newTransport((*http.Protocols).SetUnencryptedHTTP2)}
		p.expiry = time.AfterFunc(idleTimeout, func() { ps.expire(actor, p) })
		ps.actors[actor] = p
	}
	p.requests++
	return p, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if p.requests--; p.requests == 0 {
			p.expiry.Reset(idleTimeout)
		}
	}
}

func (ps *pools) newTransport(enable func(*http.Protocols, bool)) *http.Transport {
	t := &http.Transport{
		DialContext: ps.dial,
		Protocols:   new(http.Protocols), DisableCompression: true,
		IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: idlePerActor,
		ReadBufferSize: bufferSize, WriteBufferSize: bufferSize,
	}
	enable(t.Protocols, true)
	return t
}

func (ps *pools) expire(actor types.UID, p *pool) {
	ps.mu.Lock()
	unused := p.requests == 0 && ps.actors[actor] == p
	if unused {
		delete(ps.actors, actor)
	}
	ps.mu.Unlock()
	if unused {
		p.closeIdle()
	}
}

// closeIdle closes an actor's connections that carry no request.
func (ps *pools) closeIdle(actor types.UID) {
	ps.mu.Lock()
	p := ps.actors[actor]
	ps.mu.Unlock()
	if p != nil {
		p.closeIdle()
	}
}

func (ps *pools) closeAllIdle() {
	ps.mu.Lock()
	all := slices.Collect(maps.Values(ps.actors))
	ps.mu.Unlock()
	for _, p := range all {
		p.closeIdle()
	}
}

func (p *pool) closeIdle() {
	p.http1.CloseIdleConnections()
	p.h2c.CloseIdleConnections()
}
