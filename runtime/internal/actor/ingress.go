package actor

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

// ingress admits callers to a running actor, and knows when it was last in use. mu guards all of it.
type ingress struct {
	mu       sync.Mutex
	admitted bool
	// users counts connections, attachments to processes, and calls on files.
	users    int
	conns    map[*Conn]struct{}
	lastUsed time.Time
	// traffic is the gateway's count when idleness was last judged.
	traffic uint64
}

func (in *ingress) open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.admitted, in.lastUsed = true, time.Now()
}

func (in *ingress) isOpen() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.admitted
}

// touch starts the idle time anew.
func (in *ingress) touch() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lastUsed = time.Now()
}

// shut refuses new callers and ends the connections. A killed sandbox sends no reset, so they would otherwise hang.
// What has already arrived can still be read.
func (in *ingress) shut() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.admitted = false
	for conn := range in.conns {
		conn.shutDown()
	}
}

// awaitQuiet returns once there is no connection, or after limit.
func (in *ingress) awaitQuiet(limit time.Duration) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		in.mu.Lock()
		quiet := len(in.conns) == 0
		in.mu.Unlock()
		if quiet {
			return
		}
	}
}

// enter admits one caller, who calls leave when done. leave can be repeated.
func (in *ingress) enter() (leave func(), err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.admitted {
		return nil, ErrNotRunning
	}
	in.users++
	return sync.OnceFunc(func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.users--
		in.lastUsed = time.Now()
	}), nil
}

// Conn is a connection to an actor. It keeps the actor from being idle until it is closed.
type Conn struct {
	*net.TCPConn
	release func()
}

// Close closes the connection.
func (c *Conn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

func (c *Conn) shutDown() {
	// These fail only where the connection has ended already. With no linger, it does not outlive its namespace's pin.
	_, _, _ = c.SetLinger(0), c.CloseRead(), c.CloseWrite()
}

// Dial connects to a port of the actor. It fails with ErrNotRunning unless the actor is ready.
func (a *Actor) Dial(ctx context.Context, port uint16) (*Conn, error) {
	if !a.readiness.isReady() {
		return nil, ErrNotRunning
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	return a.ingress.dial(ctx, a.sandbox, port)
}

// dial admits one connection. One that is made while ingress closes is refused too.
func (in *ingress) dial(ctx context.Context, to *sandbox, port uint16) (*Conn, error) {
	leave, err := in.enter()
	if err != nil {
		return nil, err
	}
	tcp, err := to.dialServer(ctx, port)

	in.mu.Lock()
	admitted := in.admitted
	conn := &Conn{TCPConn: tcp}
	if admitted && err == nil {
		if in.conns == nil {
			in.conns = map[*Conn]struct{}{}
		}
		in.conns[conn] = struct{}{}
	}
	conn.release = func() {
		in.mu.Lock()
		delete(in.conns, conn)
		in.mu.Unlock()
		leave()
	}
	in.mu.Unlock()

	switch {
	case err != nil && admitted:
		leave()
		return nil, fmt.Errorf("connect to port %d of the actor: %w", port, err)
	case err != nil:
		leave()
		return nil, ErrNotRunning
	case !admitted:
		conn.Close()
		return nil, ErrNotRunning
	}
	return conn, nil
}

// Idle reports whether the actor has gone this long with no caller, no busy process from Exec and no egress. The last two
// are noticed when this is called, so call it regularly.
func (a *Actor) Idle(timeout time.Duration) bool { return a.ingress.idle(timeout, a.activity()) }

// activity is what an actor does besides serving callers.
type activity struct {
	busy bool
	// traffic grows with what passes the gateway.
	traffic uint64
}

// activity is that of the actor's egress and processes. An actor is also busy while it has time left to become ready.
func (a *Actor) activity() activity {
	busy, traffic := a.egress.activity()
	return activity{busy || a.readiness.starting() || a.ingress.isOpen() && a.busyness.check(a.sandbox), traffic}
}

func (in *ingress) idle(timeout time.Duration, now activity) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.idleLocked(timeout, now)
}

func (in *ingress) idleLocked(timeout time.Duration, now activity) bool {
	if now.busy || now.traffic != in.traffic {
		in.traffic, in.lastUsed = now.traffic, time.Now()
	}
	return in.admitted && in.users == 0 && time.Since(in.lastUsed) >= timeout
}

// hold refuses new callers, until ingress is opened again. With a time-out, it does so only if the actor is idle.
func (in *ingress) hold(idleTimeout time.Duration, now activity) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if idleTimeout > 0 && !in.idleLocked(idleTimeout, now) {
		return ErrNotIdle
	}
	in.admitted = false
	return nil
}
