package router

import (
	"context"
	"net"
	"sync"
	"time"
)

// dialer opens connections to actors, some before they are asked for.
type dialer struct {
	open func(ctx context.Context, address string) (net.Conn, error)
	// ahead holds an *earlyDial by address.
	ahead sync.Map
}

// earlyLife is short because a server may close a silent connection, and net/http retries no request on a new one.
const earlyLife = 3 * time.Second

type earlyDial struct {
	result func() (net.Conn, error)
}

// dialAhead opens a connection for the next dial of an address. It is closed if that does not come soon, or on retract.
func (d *dialer) dialAhead(address string) (retract func()) {
	ctx, cancel := context.WithTimeout(context.Background(), earlyLife)
	early := &earlyDial{sync.OnceValues(func() (net.Conn, error) { return d.open(ctx, address) })}
	retract = func() {
		if d.ahead.CompareAndDelete(address, early) {
			cancel()
			if conn, err := early.result(); err == nil {
				conn.Close()
			}
		}
	}
	if _, taken := d.ahead.LoadOrStore(address, early); !taken {
		go early.result() //nolint:errcheck // dial gets the same result.
		context.AfterFunc(ctx, retract)
	}
	return retract
}

func (d *dialer) dial(ctx context.Context, _, address string) (net.Conn, error) {
	if early, ok := d.ahead.LoadAndDelete(address); ok {
		if conn, err := early.(*earlyDial).result(); err == nil {
			return conn, nil
		}
	}
	return d.open(ctx, address)
}
