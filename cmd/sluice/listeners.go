package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

// listenTCP opens a listener that the gateway will refuse to dial.
func (d *daemon) listenTCP(flag, address string, extras *hostExtras) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with %s HOST:PORT", err, flag)
	}
	d.closeAtStop(listener)
	extras.listeners = append(extras.listeners, addressOf(listener))
	return listener, nil
}

// listenUnix opens a socket that is root's alone from its first moment.
func (d *daemon) listenUnix(name string) (net.Listener, error) {
	path := d.globals.socketPath(name)
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var modeErr error
		err := socket.Control(func(fd uintptr) { modeErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, modeErr)
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	d.closeAtStop(listener)
	return listener, nil
}

func (d *daemon) closeAtStop(listener net.Listener) {
	d.stops.Push(func() error {
		listener.Close() // Its server has usually closed it.
		return nil
	})
}

// requestGrace is how long requests in flight have to finish at a shutdown.
const requestGrace = time.Second

func (d *daemon) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
		Protocols:         &http.Protocols{},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { d.failed <- server.Serve(listener) }()
	d.stops.Push(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), requestGrace)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}
