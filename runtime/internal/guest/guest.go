// Package guest owns the init that is the first process of each container, and the worker's side of its protocol.
//
// The init is in init/, and hack/build-guest.sh builds it. It runs inside the sandbox, where a workload may replace it, so
// nothing that it says is trusted: every message is bounded, and none leads to a file, a process or an address of the host.
package guest

import (
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"syscall"
)

//go:embed init/*/init
var programs embed.FS

// Program returns the init for this machine.
func Program() ([]byte, error) {
	program, err := programs.ReadFile("init/" + runtime.GOARCH + "/init")
	if err != nil {
		return nil, fmt.Errorf("this build has no init for %s: %w", runtime.GOARCH, err)
	}
	return program, nil
}

// Arguments has the init listen at an address, and serve only connections from the worker's. Both are IPv4.
func Arguments(listen netip.AddrPort, worker netip.Addr) []string {
	number := func(address netip.Addr) string { return fmt.Sprint(binary.BigEndian.Uint32(address.AsSlice())) }
	return []string{number(listen.Addr()), strconv.Itoa(int(listen.Port())), number(worker)}
}

// Client calls the init of one container. Each request has a connection of its own, which a restore resets. A context
// bounds the request, and not the Process or the Files that it returns.
type Client struct {
	Dial func(context.Context) (net.Conn, error)
}

// exchange sends a request on a new connection, and has read take the answer. The connection stays open unless that fails.
func (c Client) exchange(ctx context.Context, kind messageType, body []byte, read func(net.Conn) error) (net.Conn, error) {
	conn, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = writeMessage(conn, kind, body); err == nil {
		err = read(conn)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// ask is exchange for a request that its answer completes.
func (c Client) ask(ctx context.Context, kind messageType, body []byte, read func(net.Conn) error) error {
	conn, err := c.exchange(ctx, kind, body, read)
	if err == nil {
		conn.Close()
	}
	return err
}

func expectDone(conn net.Conn) error {
	_, err := expect(conn, typeDone)
	return err
}

// readAll passes at most limit messages of one type to each, and returns the body of the one that must follow them.
func readAll(r io.Reader, item, last messageType, limit int, each func([]byte) error) ([]byte, error) {
	for range limit + 1 {
		kind, body, err := readMessage(r)
		if err != nil || kind == last {
			return body, err
		}
		if kind != item {
			break
		}
		if err := each(body); err != nil {
			return nil, err
		}
	}
	return nil, ErrProtocol
}

// DialLocal returns a connection that the init relays to a port of 127.0.0.1, or else of ::1.
func (c Client) DialLocal(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := c.exchange(ctx, typeDial, encode(wireDial{Port: port}), expectDone)
	if refusal, refused := errors.AsType[*Refusal](err); refused && refusal.Errno == syscall.ECONNREFUSED {
		if conn, err := c.exchange(ctx, typeDial, encode(wireDial{Port: port, IPv6: 1}), expectDone); err == nil {
			return conn, nil
		}
	}
	return conn, err
}
