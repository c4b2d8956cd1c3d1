// Package control is the command line's client of the service. It speaks in v1alpha1 objects, and its errors are
// failures that say what to do next.
package control

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/shopspring/decimal"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// ApplyOptions are as in servicev1.ApplyRequest.
type ApplyOptions struct{ DryRun, Wait bool }

// Event is a change that Watch saw.
type Event struct {
	Deleted bool
	Object  v1alpha1.Object
}

// Ref names an object in a request.
func Ref(kind v1alpha1.Kind, namespace, name string) *servicev1.ObjectRef {
	return &servicev1.ObjectRef{Kind: string(kind), Namespace: namespace, Name: name}
}

// Apply creates or replaces every object, or none.
func (c *Client) Apply(ctx context.Context, objs []v1alpha1.Object, options ApplyOptions) ([]*servicev1.Applied, error) {
	request := &servicev1.ApplyRequest{DryRun: options.DryRun, Wait: options.Wait}
	for _, obj := range objs {
		encoded, err := servicev1.Encode(obj)
		if err != nil {
			return nil, err
		}
		request.Objects = append(request.Objects, encoded)
	}
	response, err := c.service.Apply(ctx, request)
	return response.GetResults(), c.explain(ctx, err)
}

// Get returns one object. A Secret comes with its keys and no values.
func (c *Client) Get(ctx context.Context, kind v1alpha1.Kind, namespace, name string) (v1alpha1.Object, error) {
	response, err := c.service.Get(ctx, &servicev1.GetRequest{Ref: Ref(kind, namespace, name)})
	return decode[v1alpha1.Object](response.GetObject(), c.explain(ctx, err))
}

// List is Select for the objects of a namespace, or of all for "".
func (c *Client) List(ctx context.Context, kind v1alpha1.Kind, namespace string) ([]v1alpha1.Object, error) {
	return c.Select(ctx, &servicev1.Filter{Kind: string(kind), Namespace: namespace})
}

// Select returns the objects that match, ordered by namespace and name.
func (c *Client) Select(ctx context.Context, filter *servicev1.Filter) ([]v1alpha1.Object, error) {
	response, err := c.service.List(ctx, &servicev1.ListRequest{Filter: filter})
	objs := make([]v1alpha1.Object, len(response.GetObjects()))
	for i, encoded := range response.GetObjects() {
		if objs[i], err = encoded.Decode(); err != nil {
			return nil, err
		}
	}
	return objs, c.explain(ctx, err)
}

// Watch calls handle with each object that matches, then with each change, until handle or ctx gives an error.
func (c *Client) Watch(ctx context.Context, filter *servicev1.Filter, handle func(Event) error) error {
	return receive(ctx, c, c.service.Watch, &servicev1.WatchRequest{Filter: filter}, func(change *servicev1.WatchResponse) error {
		obj, err := change.GetObject().Decode()
		if err != nil {
			return err
		}
		return handle(Event{Deleted: change.GetDeleted(), Object: obj})
	})
}

// Events returns what recently happened to an object, oldest first.
func (c *Client) Events(ctx context.Context, kind v1alpha1.Kind, namespace, name string) ([]*servicev1.Event, error) {
	response, err := c.service.ListEvents(ctx, &servicev1.ListEventsRequest{Ref: Ref(kind, namespace, name)})
	return response.GetEvents(), c.explain(ctx, err)
}

// Delete removes an object, and returns it as it was.
func (c *Client) Delete(ctx context.Context, request *servicev1.DeleteRequest) (v1alpha1.Object, error) {
	response, err := c.service.Delete(ctx, request)
	return decode[v1alpha1.Object](response.GetObject(), c.explain(ctx, err))
}

// Create makes an actor, and returns it once it is in the state that was asked for.
func (c *Client) Create(ctx context.Context, request *servicev1.CreateActorRequest) (*v1alpha1.Actor, error) {
	if err := checkText(request.GetParams()); err != nil {
		return nil, err
	}
	response, err := c.service.CreateActor(ctx, request)
	return decode[*v1alpha1.Actor](response.GetActor(), c.explain(ctx, err))
}

// Suspend returns an actor once it is in a durable snapshot, and how many processes started by exec that ended.
func (c *Client) Suspend(ctx context.Context, namespace, name string) (actor *v1alpha1.Actor, execProcesses int, err error) {
	response, err := c.service.SuspendActor(ctx, &servicev1.SuspendActorRequest{Namespace: namespace, Name: name})
	actor, err = decode[*v1alpha1.Actor](response.GetActor(), c.explain(ctx, err))
	return actor, int(response.GetExecProcesses()), err
}

// Resume returns a suspended or failed actor once it runs again.
func (c *Client) Resume(ctx context.Context, namespace, name string) (*v1alpha1.Actor, error) {
	response, err := c.service.ResumeActor(ctx, &servicev1.ResumeActorRequest{Namespace: namespace, Name: name})
	return decode[*v1alpha1.Actor](response.GetActor(), c.explain(ctx, err))
}

// Fork returns newName once it runs as a copy of an actor. params override the parent's.
func (c *Client) Fork(ctx context.Context, namespace, name, newName string, params map[string]string) (*v1alpha1.Actor, error) {
	if err := checkText(params); err != nil {
		return nil, err
	}
	response, err := c.service.ForkActor(ctx, &servicev1.ForkActorRequest{Namespace: namespace, Name: name, NewName: newName, Params: params})
	return decode[*v1alpha1.Actor](response.GetActor(), c.explain(ctx, err))
}

// Logs calls each with the output that a request asks for.
func (c *Client) Logs(ctx context.Context, request *servicev1.LogsRequest, each func(*workerv1.LogEntry) error) error {
	return receive(ctx, c, c.service.Logs, request, each)
}

// Egress calls each with the audit records that a request asks for.
func (c *Client) Egress(ctx context.Context, request *servicev1.EgressRequest, each func(*servicev1.EgressResponse) error) error {
	return receive(ctx, c, c.service.Egress, request, each)
}

// AuditLogs returns the logs of the objects that have had a name, oldest first. An empty uid matches all.
func (c *Client) AuditLogs(ctx context.Context, ref *servicev1.ObjectRef, uid string) ([]*workerv1.AuditLog, error) {
	response, err := c.service.ListAuditLogs(ctx, &servicev1.ListAuditLogsRequest{Ref: ref, Uid: uid})
	return response.GetLogs(), c.explain(ctx, err)
}

// Explain says what an object's effective policy would do with a request.
func (c *Client) Explain(ctx context.Context, kind v1alpha1.Kind, namespace, name, method, url string) (policy.Explanation, error) {
	e, err := c.service.Explain(ctx, &servicev1.ExplainRequest{Ref: Ref(kind, namespace, name), Method: method, Url: url})
	return policy.Explanation{
		Allowed: e.GetAllowed(), Rule: e.GetRule(), Origin: e.GetOrigin(), Intercepted: e.GetIntercepted(), Headers: e.GetHeaders(),
		Cause: audit.Cause(e.GetCause()), Detail: e.GetDetail(), Fix: e.GetFix(),
	}, c.explain(ctx, err)
}

// Usage returns what the model gateways have metered in a namespace, or in all for "".
func (c *Client) Usage(ctx context.Context, namespace string) (model.Report, error) {
	response, err := c.service.GetUsage(ctx, &servicev1.GetUsageRequest{Namespace: namespace})
	var entries []model.Entry
	for _, u := range response.GetEntries() {
		cost, err := decimal.NewFromString(u.CostUsd)
		if err != nil {
			return model.Report{}, fmt.Errorf("read the cost of route %s: %w", u.Route, err)
		}
		entries = append(entries, model.Entry{
			Account: model.Account{Namespace: u.Namespace, Gateway: u.Gateway, Route: u.Route, Kind: u.Kind, Name: u.Name, UID: u.Uid},
			Totals: model.Totals{
				Requests: u.Requests, EstimatedRequests: u.EstimatedRequests, FailedRequests: u.FailedRequests, CostUSD: cost,
				Tokens: model.Tokens{Input: u.InputTokens, Output: u.OutputTokens, CacheRead: u.CacheReadTokens, CacheWrite: u.CacheWriteTokens},
			},
			LastCall: u.LastCall.AsTime(),
		})
	}
	return model.NewReport(entries), c.explain(ctx, err)
}

// Orphans lists the orphans of every namespace.
func (c *Client) Orphans(ctx context.Context) ([]*servicev1.Orphan, error) {
	response, err := c.service.ListOrphans(ctx, &servicev1.ListOrphansRequest{})
	return response.GetOrphans(), c.explain(ctx, err)
}

// Recover makes an actor of each orphaned sandbox and snapshot. Those whose namespace is not known go to this one.
func (c *Client) Recover(ctx context.Context, namespace string) ([]*servicev1.OrphanOutcome, error) {
	response, err := c.service.RecoverOrphans(ctx, &servicev1.RecoverOrphansRequest{Namespace: namespace})
	return response.GetOutcomes(), c.explain(ctx, err)
}

// PruneOrphans deletes the orphans, and those of other installations only if asked.
func (c *Client) PruneOrphans(ctx context.Context, otherInstallations bool) ([]*servicev1.OrphanOutcome, error) {
	response, err := c.service.PruneOrphans(ctx, &servicev1.PruneOrphansRequest{OtherInstallations: otherInstallations})
	return response.GetOutcomes(), c.explain(ctx, err)
}

// decode returns the object of a call, unless that failed with callErr.
func decode[T v1alpha1.Object](encoded *servicev1.Object, callErr error) (typed T, err error) {
	if callErr != nil {
		return typed, callErr
	}
	obj, err := encoded.Decode()
	typed, _ = obj.(T)
	return typed, err
}

func receive[Request, Response any](ctx context.Context, c *Client,
	call func(context.Context, *Request) (*connect.ServerStreamForClient[Response], error), request *Request, each func(*Response) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := call(ctx, request)
	if err != nil {
		return c.explain(ctx, err)
	}
	defer func() { cancel(); _ = stream.Close() }()
	for stream.Receive() {
		if err := each(stream.Msg()); err != nil {
			return err
		}
	}
	return c.explain(ctx, stream.Err())
}

// checkText names the values that the protocol cannot carry.
func checkText(params map[string]string) error {
	var errs []error
	for key, value := range params {
		if !utf8.ValidString(value) {
			errs = append(errs, fmt.Errorf("parameter %q is not UTF-8 text: encode it, or copy it in with `sluice cp`", key))
		}
	}
	return errors.Join(errs...)
}
