package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/streams"
)

const (
	// leaderChange exceeds the 15 seconds for which the lease of a leader that has crashed stays in force.
	leaderChange = 25 * time.Second
	// pingInterval finds a server that has vanished.
	pingInterval = 30 * time.Second
)

var reopening = backoff.Policy{First: 100 * time.Millisecond, Max: time.Second}

// tunnel is the http.RoundTripper that sends each call through a WebSocket of its own, on the route of its context.
type tunnel struct {
	api    *http.Client
	server *url.URL
}

func newTunnel(config *rest.Config) (t tunnel, err error) {
	config = rest.CopyConfig(config)
	// HTTP/2 has no upgrades.
	config.NextProtos, config.Timeout = []string{"http/1.1"}, 0
	if t.api, err = rest.HTTPClientFor(config); err == nil {
		t.server, _, err = rest.DefaultServerUrlFor(config)
	}
	return t, err
}

func (t tunnel) RoundTrip(req *http.Request) (*http.Response, error) {
	conn, err := t.open(req.Context(), control.RouteOf(req.Context()))
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	// The WebSocket has TLS already. Without keep-alives, it closes when the call ends.
	transport := &http.Transport{
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{SendPingTimeout: pingInterval}, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		conn.Close()
	}
	return resp, err
}

// open tries for as long as a change of leader can take. Nothing of the call has been sent by then.
func (t tunnel) open(ctx context.Context, route streams.Route) (conn net.Conn, err error) {
	for _, name := range []string{route.Namespace, route.Name} {
		if route != (streams.Route{}) && (name == "" || len(rest.IsValidPathSegmentName(name)) > 0) {
			return nil, failure.New(codes.InvalidArgument, "%q is not the name of an object or a namespace", name)
		}
	}
	patience, cancel := context.WithTimeout(ctx, leaderChange)
	defer cancel()
	var refused *failure.Error
	err = reopening.Retry(patience, func() error {
		//nolint:bodyclose // The library closes it.
		socket, resp, err := websocket.Dial(patience, t.server.JoinPath(route.Path()).String(), &websocket.DialOptions{HTTPClient: t.api})
		switch {
		case err == nil:
			conn = websocket.NetConn(ctx, socket, websocket.MessageBinary)
			return nil
		case resp != nil:
			refused = refusal(resp)
		case refused == nil || patience.Err() == nil:
			if cause, ok := errors.AsType[*url.Error](err); ok {
				err = cause.Err
			}
			refused = failure.New(codes.Unavailable, "reach the API server at %s: %w", t.server, err)
			return backoff.Permanent(refused)
		}
		if !refused.Retry {
			return backoff.Permanent(refused)
		}
		return refused
	})
	if err != nil {
		return nil, cmp.Or(ctx.Err(), error(refused))
	}
	return conn, nil
}

// refusal describes an answer of the API server that is not a success.
func refusal(resp *http.Response) *failure.Error {
	body, _ := io.ReadAll(resp.Body) // The status says enough.
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil {
		status.Message = strings.TrimSpace(string(body))
	}
	cause := cmp.Or(status.Message, resp.Status)
	switch code := resp.StatusCode; {
	case code == http.StatusUnauthorized:
		return failure.New(codes.Unauthenticated, "the API server does not accept your credentials: %s", cause)
	case code == http.StatusForbidden:
		return failure.New(codes.PermissionDenied, "%s", cause)
	case code == http.StatusNotFound || code >= http.StatusInternalServerError:
		return failure.New(codes.Unavailable, "the cluster does not serve %s (%s)", streams.Group, cause).WithRemedy(
			"check that Sluice is installed with router.streams on, and read the log of sluice-operator; kubectl still works on Sluice's objects")
	}
	return failure.From(fmt.Errorf("the API server answered %s: %s", resp.Status, cause))
}
