// Package control is the client of a daemon's control API, which is HTTP and JSON over a unix socket.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"unicode/utf8"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/internal/unixsock"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/wire"
)

// Client calls one daemon. It is safe for concurrent use. A call that waits ends when its context does, and the
// daemon still carries out what it had stored by then.
type Client struct {
	socket string
	http   *http.Client
}

// Dial returns a client for the daemon at socketPath. It connects on the first call.
func Dial(socketPath string) *Client {
	return Over(socketPath, func(ctx context.Context) (net.Conn, error) {
		return unixsock.Dial(ctx, socketPath)
	})
}

// Over returns a client for the control API that dial reaches. Errors call that place name.
func Over(name string, dial func(context.Context) (net.Conn, error)) *Client {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }}
	return &Client{socket: name, http: &http.Client{Transport: transport}}
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Apply creates or replaces every object, or none.
func (c *Client) Apply(ctx context.Context, objs []v1alpha1.Object, options ApplyOptions) ([]Applied, error) {
	return call[[]Applied](ctx, c, wire.Apply, wire.Request{Objects: wire.Wrap(objs), DryRun: options.DryRun, Wait: options.Wait})
}

// Get returns one object. A Secret comes with its keys and no values.
func (c *Client) Get(ctx context.Context, kind v1alpha1.Kind, namespace, name string) (v1alpha1.Object, error) {
	obj, err := call[wire.Object](ctx, c, wire.Get, wire.Request{Kind: kind, Namespace: namespace, Name: name})
	return obj.Object, err
}

// List returns the objects of a namespace, or of all for "", ordered by namespace and name.
func (c *Client) List(ctx context.Context, kind v1alpha1.Kind, namespace string) ([]v1alpha1.Object, error) {
	objs, err := call[[]wire.Object](ctx, c, wire.List, wire.Request{Kind: kind, Namespace: namespace})
	return wire.Unwrap(objs), err
}

// Watch calls handle with each object that exists, then with each change, until handle or ctx gives an error, which
// it returns. An empty namespace or name matches all. A slow handler skips to an object's latest state.
func (c *Client) Watch(ctx context.Context, kind v1alpha1.Kind, namespace, name string, handle func(Event) error) error {
	body, err := c.post(ctx, wire.Watch, wire.Request{Kind: kind, Namespace: namespace, Name: name})
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var change wire.Change
		if err := decoder.Decode(&change); err != nil {
			return c.explain(ctx, err)
		}
		if err := handle(Event{Deleted: change.Deleted, Object: change.Object.Object}); err != nil {
			return err
		}
	}
}

// Events returns what recently happened to an object, oldest first.
func (c *Client) Events(ctx context.Context, kind v1alpha1.Kind, namespace, name string) ([]ObjectEvent, error) {
	return call[[]ObjectEvent](ctx, c, wire.Events, wire.Request{Kind: kind, Namespace: namespace, Name: name})
}

// Delete removes an object. With wait it returns once the object is gone and what it granted is revoked.
func (c *Client) Delete(ctx context.Context, kind v1alpha1.Kind, namespace, name string, wait bool) error {
	_, err := call[struct{}](ctx, c, wire.Delete, wire.Request{Kind: kind, Namespace: namespace, Name: name, Wait: wait})
	return err
}

// Create makes an actor and returns it once it is in the state that it asks for. It waits for a source's first golden
// build. If the source has no good revision the error is a *failure.Error and no actor is made. If the actor's own
// start fails the error is a *failure.Error too, and the actor stays, with its logs.
func (c *Client) Create(ctx context.Context, actor *v1alpha1.Actor) (*v1alpha1.Actor, error) {
	if err := checkText(actor.Spec.Params); err != nil {
		return nil, err
	}
	return call[*v1alpha1.Actor](ctx, c, wire.Create, wire.Request{Objects: []wire.Object{{Object: actor}}})
}

// Suspend returns once the actor's memory and files are in a durable snapshot. After an error it is still running.
func (c *Client) Suspend(ctx context.Context, namespace, name string) (SuspendResult, error) {
	return call[SuspendResult](ctx, c, wire.Suspend, wire.Request{Namespace: namespace, Name: name})
}

// Resume returns once a suspended or failed actor is ready again.
func (c *Client) Resume(ctx context.Context, namespace, name string) error {
	_, err := call[struct{}](ctx, c, wire.Resume, wire.Request{Namespace: namespace, Name: name})
	return err
}

// Fork returns once newName runs as a copy of a running or suspended actor. params override the parent's.
func (c *Client) Fork(ctx context.Context, namespace, name, newName string, params map[string]string) error {
	if err := checkText(params); err != nil {
		return err
	}
	_, err := call[struct{}](ctx, c, wire.Fork, wire.Request{Namespace: namespace, Name: name, NewName: newName, Params: params})
	return err
}

// Locate returns the id under which the worker knows an actor, a job, or the newest golden build of a source or a revision.
// With wake it first resumes a suspended actor, and fails unless the actor is then ready.
func (c *Client) Locate(ctx context.Context, kind v1alpha1.Kind, namespace, name string, wake bool) (string, error) {
	return call[string](ctx, c, wire.Locate, wire.Request{Kind: kind, Namespace: namespace, Name: name, Wake: wake})
}

// Explain says what the effective policy of an actor, a job, a source or a revision would do with a request. For an
// EgressPolicy it judges by that policy alone.
func (c *Client) Explain(ctx context.Context, kind v1alpha1.Kind, namespace, name, method, url string) (policy.Explanation, error) {
	request := wire.Request{Kind: kind, Namespace: namespace, Name: name, Method: method, URL: url}
	return call[policy.Explanation](ctx, c, wire.Explain, request)
}

// Usage returns what the daemon's model gateways have metered in a namespace, or in all for "".
func (c *Client) Usage(ctx context.Context, namespace string) (model.Report, error) {
	return call[model.Report](ctx, c, wire.Usage, wire.Request{Namespace: namespace})
}

// checkText refuses values that JSON would alter on their way to the daemon.
func checkText(params map[string]string) error {
	var errs []error
	for key, value := range params {
		if !utf8.ValidString(value) {
			errs = append(errs, fmt.Errorf("parameter %q is not UTF-8 text: encode it, or copy it in with `sluice cp`", key))
		}
	}
	return errors.Join(errs...)
}
