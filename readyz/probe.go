package readyz

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// DefaultTimeout is how long a probe has to pass when it names no time-out.
const DefaultTimeout = 30 * time.Second

// maxHeaderBytes bounds what is read from the workload's answer.
const maxHeaderBytes = 64 << 10

// Probe is one check. Exactly one of HTTP, TCP and Exec is set.
type Probe struct {
	// HTTP passes on a status from 200 to 399. Redirects are not followed.
	HTTP *HTTPGet `json:"http,omitempty"`
	// TCP passes when the port accepts a connection.
	TCP *TCPSocket `json:"tcp,omitempty"`
	// Exec passes when the command exits with 0.
	Exec []string `json:"exec,omitempty"`
	// Timeout is for the whole wait, not for one attempt.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// HTTPGet is a GET request to the sandbox.
type HTTPGet struct {
	Port uint16 `json:"port"`
	Path string `json:"path,omitempty"`
}

// TCPSocket is a connection to the sandbox.
type TCPSocket struct {
	Port uint16 `json:"port"`
}

// Target is the container under a probe.
type Target struct {
	Name string
	Dial func(ctx context.Context, port uint16) (net.Conn, error)
	// Exec runs a command, and returns an error unless it exits with 0.
	Exec func(ctx context.Context, command []string) error
	// Keep, unless nil, is given the connection of an HTTP probe that passed, where that can carry another request.
	Keep func(net.Conn)
}

// ErrNoConnection marks an attempt that never reached the workload.
var ErrNoConnection = errors.New("no connection")

// ErrLocalhostOnly is for a Dial that has found the server where a probe cannot reach it.
var ErrLocalhostOnly = errors.New("the server listens only on 127.0.0.1 or ::1, and a probe comes from outside: have it listen on 0.0.0.0")

// ErrNoAnswer stands for the outcome of an attempt that has not ended.
var ErrNoAnswer = errors.New("no answer")

// Validate reports a probe that could never pass.
func (p Probe) Validate() error {
	switch {
	case p.HTTP != nil && p.TCP == nil && len(p.Exec) == 0:
		if p.HTTP.Port == 0 {
			return errors.New("an HTTP probe needs a port from 1 to 65535")
		}
		_, err := p.HTTP.request()
		return err
	case p.TCP != nil && p.HTTP == nil && len(p.Exec) == 0:
		if p.TCP.Port == 0 {
			return errors.New("a TCP probe needs a port from 1 to 65535")
		}
		return nil
	case len(p.Exec) > 0 && p.HTTP == nil && p.TCP == nil:
		return nil
	}
	return errors.New("a probe needs exactly one of an HTTP request, a TCP port and a command")
}

// String names the probe in messages.
func (p Probe) String() string {
	switch {
	case p.HTTP != nil:
		return fmt.Sprintf("GET :%d%s", p.HTTP.Port, p.HTTP.target())
	case p.TCP != nil:
		return fmt.Sprintf("TCP port %d", p.TCP.Port)
	}
	return fmt.Sprintf("exec %q", strings.Join(p.Exec, " "))
}

// Limit is the time that the probe has to pass.
func (p Probe) Limit() time.Duration {
	if p.Timeout <= 0 {
		return DefaultTimeout
	}
	return p.Timeout
}

// attempt checks once.
func (p Probe) attempt(ctx context.Context, target Target) error {
	switch {
	case p.HTTP != nil:
		return p.HTTP.attempt(ctx, target)
	case p.TCP != nil:
		conn, err := connect(ctx, target, p.TCP.Port)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return target.Exec(ctx, p.Exec)
}

func connect(ctx context.Context, target Target, port uint16) (net.Conn, error) {
	conn, err := target.Dial(ctx, port)
	if errors.Is(err, ErrLocalhostOnly) {
		return nil, fmt.Errorf("%w to port %d: %w", ErrNoConnection, port, err)
	} else if err != nil {
		return nil, fmt.Errorf("%w to port %d: nothing listens there on 0.0.0.0", ErrNoConnection, port)
	}
	return conn, nil
}

func (h *HTTPGet) target() string {
	return "/" + strings.TrimPrefix(h.Path, "/")
}

func (h *HTTPGet) request() (*http.Request, error) {
	req, err := http.NewRequest(http.MethodGet, "http://localhost:"+strconv.Itoa(int(h.Port))+h.target(), nil)
	if err != nil {
		return nil, fmt.Errorf("the probe's path %q is not a URL path: %w", h.Path, errors.Unwrap(err))
	}
	req.Header.Set("User-Agent", "sluice-readyz")
	return req, nil
}

func (h *HTTPGet) attempt(ctx context.Context, target Target) error {
	req, err := h.request()
	if err != nil {
		return err
	}
	conn, err := connect(ctx, target, h.Port)
	if err != nil {
		return err
	}
	req.Close = target.Keep == nil
	stop, reusable := context.AfterFunc(ctx, func() { conn.Close() }), false
	defer func() {
		if stop() && reusable && conn.SetReadDeadline(time.Time{}) == nil {
			target.Keep(conn)
		} else {
			conn.Close()
		}
	}()

	if err := req.Write(conn); err != nil {
		return errors.New("the connection closed before the request was sent")
	}
	answers := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	for {
		resp, err := http.ReadResponse(answers, req) //nolint:bodyclose // Closing the body would wait for its end.
		switch {
		case err != nil:
			return errors.New("no HTTP answer")
		case resp.StatusCode >= http.StatusBadRequest:
			return fmt.Errorf("status %d", resp.StatusCode)
		case resp.StatusCode >= http.StatusOK:
			// A server that is cut off in the middle of a short body tends to log a stack trace.
			if conn.SetReadDeadline(time.Now().Add(time.Millisecond)) == nil {
				_, err := io.Copy(io.Discard, resp.Body)
				reusable = err == nil && !req.Close && !resp.Close && answers.Buffered() == 0
			}
			return nil
		}
	}
}
