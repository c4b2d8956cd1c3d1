// Package router owns ingress. It sends each request to the actor that its Host names, and wakes that actor if need be.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/egress/issuer"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/link"
	"github.com/sluice-dev/sluice/operator/internal/revision"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/runtime/worker/actorconn"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	tokenHeader = "Sluice-Authorization"
	// reasonHeader tells the router's own errors from the actor's.
	reasonHeader = "Sluice-Reason"

	// wakeTimeout bounds the wait for an actor, and not its answer.
	wakeTimeout = 2 * time.Minute
	// closedRetry is the longest pause after the worker refused an actor that the store still calls running.
	closedRetry = 50 * time.Millisecond
)

// Config is what a Router works with.
type Config struct {
	Actors  actor.Requester
	Log     *slog.Logger
	Metrics prometheus.Registerer
	Domain  string
	// Token, unless empty, is the bearer token that callers must send.
	Token string
	// WorkerOf finds the worker of an actor's id. An error means that the actor has none at present.
	WorkerOf func(id string) (workerv1.WorkerClient, error)
	// Admit, unless nil, takes the place of Token. It refuses a caller with the Kubernetes API's Unauthorized or
	// Forbidden, and is asked before anything is known of the actor.
	Admit func(req *http.Request, token string, actor store.Key) error
	// LinkKey verifies signed links, whose holders need neither Token nor Admit.
	LinkKey link.Key
	// TrustedProxies may say who their callers are.
	TrustedProxies []netip.Prefix
	// Issuer, unless nil, gives the documents by which actors' tokens are verified.
	Issuer func(context.Context) (issuer.Published, error)
}

// Router is an http.Handler.
type Router struct {
	Config
	domain   string
	proxy    *proxy
	inFlight inFlight
	requests *prometheus.CounterVec
}

// New returns a router for the hosts NAME.NAMESPACE.DOMAIN and PORT-NAME.NAMESPACE.ports.DOMAIN.
func New(config Config) (*Router, error) {
	r := &Router{
		Config:   config,
		domain:   strings.ToLower(strings.Trim(config.Domain, ".")),
		proxy:    newProxy(config.WorkerOf, config.TrustedProxies, config.Log),
		inFlight: inFlight{actors: map[types.UID]*load{}},
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_router_requests_total",
			Help: "Requests that an actor answered (Proxied), or that the router answered itself, by reason.",
		}, []string{"outcome"}),
	}
	return r, config.Metrics.Register(r.requests)
}

// Close drops the pooled connections.
func (r *Router) Close() { r.proxy.pools.closeAllIdle() }

// refusal returns an answer of the router's own.
func refusal(code codes.Code, reason, format string, args ...any) *failure.Error {
	refused := failure.New(code, format, args...)
	refused.Reason = reason
	return refused
}

// statuses has the HTTP status of a refusal. That of any other code is 503.
var statuses = map[codes.Code]int{
	codes.Unauthenticated:  http.StatusUnauthorized,
	codes.PermissionDenied: http.StatusForbidden,
	codes.NotFound:         http.StatusNotFound,
	codes.Canceled:         http.StatusRequestTimeout,
	codes.Internal:         http.StatusBadGateway,
}

func (r *Router) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	serve, outcome := r.route, "Proxied"
	if r.asksIssuer(req) {
		serve, outcome = r.serveIssuer, "Issuer"
	}
	refused := serve(w, req)
	if refused == nil {
		r.requests.WithLabelValues(outcome).Inc()
		return
	}
	r.requests.WithLabelValues(refused.Reason).Inc()
	w.Header().Set(reasonHeader, refused.Reason)
	if refused.Code == codes.Unauthenticated {
		w.Header().Set("WWW-Authenticate", `Bearer realm="sluice"`)
	}
	http.Error(w, printable.Text(fmt.Sprintf("sluice: %s: %s", refused.Reason, refused.Text())), cmp.Or(statuses[refused.Code], http.StatusServiceUnavailable))
}

// visit is a request that has been let in.
type visit struct {
	link.Site
	// pass is nil unless a link or a traffic token let it in.
	pass *pass
}

func (r *Router) route(w http.ResponseWriter, req *http.Request) *failure.Error {
	req, v, refused := r.letIn(req)
	if refused != nil {
		return refused
	}
	if v.pass != nil {
		if v.pass.inQuery && r.remember(w, req, *v.pass) {
			return nil
		}
		ctx, cancel := r.whileAllowed(req.Context(), v)
		defer cancel()
		req = req.WithContext(ctx)
	}
	key := v.Actor
	waiting, cancel := context.WithTimeout(req.Context(), wakeTimeout)
	defer cancel()
	retract, err := r.beginWake(waiting, v)
	if err != nil {
		return r.unavailable(key, err)
	}
	defer retract()
	for {
		target, err := r.Actors.WakeToServe(waiting, key)
		if err != nil {
			return r.unavailable(key, err)
		}
		refused, closed := r.forward(w, req, v, target)
		if !closed {
			return refused
		}
		// Nothing was sent. The actor is being suspended or has ended, and its status is about to say which.
		pause, cancel := context.WithTimeout(waiting, closedRetry)
		err = r.Actors.Hub.Until(pause, func() (bool, error) { return r.Actors.Store.Get(key) != v1alpha1.Object(target), nil }, key)
		cancel()
		if waiting.Err() != nil || errors.Is(err, await.ErrStopped) {
			return r.unavailable(key, cmp.Or(waiting.Err(), err))
		}
	}
}

// beginWake wakes an actor that is asleep. Where it hears that the sandbox runs, it opens the request's connection while
// the actor's phase is stored. retract closes that connection if it was not used.
func (r *Router) beginWake(ctx context.Context, v visit) (retract func(), err error) {
	retract = func() {}
	target := store.Get[*v1alpha1.Actor](r.Actors.Store, v.Actor)
	if target == nil {
		return retract, nil
	}
	started, err := r.Actors.BeginWake(ctx, target)
	if started {
		if port, _, refused := r.ingressOf(v, target); refused == nil {
			running := *target
			running.Status.Activations++
			retract = r.proxy.dialer.dialAhead(address(&running, port))
		}
	}
	return retract, err
}

// forward sends a request to a running actor. closed means that its ingress was shut and the request is untouched.
func (r *Router) forward(w http.ResponseWriter, req *http.Request, v visit, target *v1alpha1.Actor) (refused *failure.Error, closed bool) {
	key := store.KeyOf(target)
	port, stallLimit, refused := r.ingressOf(v, target)
	if refused != nil {
		return refused, false
	}
	// Counted before the status is read again, and a suspend stores its phase before it drains: one sees the other.
	defer r.inFlight.enter(target.UID)()
	if now, err := store.Latest(r.Actors.Store, target); err != nil || !actor.Serving(now) || now.Status.Activations != target.Status.Activations {
		return nil, true
	}
	switch err := r.proxy.serve(w, req, target, port, stallLimit); {
	case errors.Is(err, actorconn.ErrIngressClosed):
		return nil, true
	case errors.Is(err, errCallerStalled):
		w.Header().Set("Connection", "close")
		return refusal(codes.Canceled, "CallerStalled", "%w", err), false
	case err != nil:
		return refusal(codes.Internal, "NoAnswer", "%s gave no answer on port %d: %w", key, port, err), false
	}
	return nil, false
}

// ingressOf returns the port of an actor that a visit may reach, and how long its callers may stall.
func (r *Router) ingressOf(v visit, target *v1alpha1.Actor) (port int32, stallLimit time.Duration, refused *failure.Error) {
	var workload v1alpha1.Workload
	stallLimit = defaultStall
	if bound := revision.Of(r.Actors.Store, target); bound != nil {
		workload = bound.Spec.Workload
		if idle := revision.Settings(r.Actors.Store, bound).IdleTimeout; idle != nil && idle.Duration > 0 {
			stallLimit = max(idle.Duration, minStall)
		}
	}
	port = cmp.Or(int32(v.Port), workload.IngressPort())
	openness := r.LinkKey.Openness(target)
	open := openness == link.AllPorts || port == workload.IngressPort() || slices.Contains(workload.Ports, port)
	switch {
	case v.pass == nil && openness == link.NoPorts:
		refused = refusal(codes.PermissionDenied, "PortNotOpen", "%s allows no public traffic", v.Actor).
			WithRemedy("send its trafficAccessToken as `%s`, or get a link with `sluice url`", link.TrafficHeader)
	case port == 0:
		refused = refusal(codes.Internal, "NoPort", "%s has no port: set `port` in its template, and create it anew", v.Actor)
	case v.pass == nil && !open, v.pass != nil && v.pass.actor != target.UID:
		refused = refusal(codes.PermissionDenied, "PortNotOpen", "port %d of %s is not open", port, v.Actor).
			WithRemedy("get a link with `sluice url %s %d`, or list the port in its template's `ports`. With E2B's SDK, send the sandbox's trafficAccessToken as `%s`, "+
				"or create it with network.allowPublicTraffic: true", v.Actor.Name, port, link.TrafficHeader)
	}
	return port, stallLimit, refused
}

func (r *Router) unavailable(key store.Key, err error) *failure.Error {
	var notReady *failure.Error
	switch {
	case apierrors.IsNotFound(err), failure.Is(err, codes.NotFound):
		return refusal(codes.NotFound, "NotFound", "%w", err)
	case errors.As(err, &notReady) && notReady.Reason == v1alpha1.ReasonPaused:
		return refusal(codes.Unavailable, notReady.Reason, "%s, or with E2B's SDK call Sandbox.connect", notReady.Text())
	case errors.As(err, &notReady) && notReady.Reason != "":
		return refusal(codes.Unavailable, notReady.Reason, "%s is not ready: %s", key, notReady.Text())
	case errors.Is(err, await.ErrStopped):
		return refusal(codes.Unavailable, "ShuttingDown", "%w", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		readiness := condition.Of(v1alpha1.ConditionsOf(r.Actors.Store.Get(key)))
		return refusal(codes.Unavailable, "WakeTimeout", "%s was not ready in time: %s: %s", key, readiness.Reason, readiness.Message)
	}
	return refusal(codes.Unavailable, "WakeFailed", "%s could not be woken: %w", key, err)
}
