package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/actor"
	"github.com/sluice-dev/sluice/operator/internal/await"
	"github.com/sluice-dev/sluice/operator/internal/wire"
	"github.com/sluice-dev/sluice/operator/store"
)

const maxRequestBytes = 128 << 20

// NewHandler returns the control API. It does not authenticate: whoever can reach it may do anything.
// ledger may be nil.
func NewHandler(st store.Store, hub *await.Hub, ledger *model.Ledger, orphans Orphans) http.Handler {
	return (&service{store: st, hub: hub, ledger: ledger, orphans: orphans, actors: actor.Requester{Store: st, Hub: hub}}).handler()
}

func (s *service) handler() http.Handler {
	// Apply and Create name no kind, and ignore the one that they are given.
	const anyKind, actors = v1alpha1.Kind(""), v1alpha1.KindActor
	mux := http.NewServeMux()
	for name, handler := range map[string]http.HandlerFunc{
		wire.Get:     handle(s, anyKind, s.get),
		wire.List:    handle(s, anyKind, s.list),
		wire.Watch:   s.watch,
		wire.Events:  handle(s, anyKind, s.events),
		wire.Delete:  handle(s, anyKind, s.delete),
		wire.Locate:  handle(s, anyKind, s.locate),
		wire.Explain: handle(s, anyKind, s.explain),
		wire.Usage:   handle(s, v1alpha1.KindModelGateway, s.usage),
		wire.Apply:   handle(s, actors, s.apply),
		wire.Create:  handle(s, actors, s.create),
		wire.Suspend: handle(s, actors, s.suspend),
		wire.Resume:  handle(s, actors, s.resume),
		wire.Fork:    handle(s, actors, s.fork),
		wire.Orphans: handle(s, actors, s.listOrphans),
		wire.Recover: handle(s, actors, s.recover),
		wire.Prune:   handle(s, actors, s.prune),
	} {
		mux.Handle("POST "+wire.Prefix+name, handler)
	}
	return mux
}

// handle serves one call. kind, unless empty, takes the place of the request's.
func handle[Result any](s *service, kind v1alpha1.Kind, call func(context.Context, *wire.Request) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		request, err := s.read(w, req, kind)
		var result Result
		if err == nil {
			result, err = call(req.Context(), request)
		}
		if err != nil {
			fail(w, err)
			return
		}
		answer(w, http.StatusOK, result)
	}
}

func (s *service) read(w http.ResponseWriter, req *http.Request, kind v1alpha1.Kind) (*wire.Request, error) {
	select {
	case <-s.hub.Stopped():
		return nil, await.ErrStopped
	default:
	}
	// The server notices that a client has gone only once the body has been read to its end.
	data, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	var request wire.Request
	if err == nil {
		err = checkSizes(data)
	}
	if err == nil {
		err = json.Unmarshal(data, &request)
	}
	if err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	request.Kind, err = v1alpha1.ParseKind(string(cmp.Or(kind, request.Kind)))
	return &request, err
}

func fail(w http.ResponseWriter, err error) {
	body, code := wire.Failure{Message: printable.Text(err.Error())}, http.StatusBadRequest
	var notReady *failure.Error
	var status *apierrors.StatusError
	switch {
	case errors.As(err, &notReady) && notReady.Reason != "":
		body, code = wire.Failure{Message: printable.Text(notReady.Message), NotReady: notReady.Reason}, http.StatusConflict
	case errors.As(err, &status):
		body.Status, code = new(status.Status()), int(status.Status().Code)
		body.Status.Message = body.Message
	case errors.Is(err, await.ErrStopped):
		code = http.StatusServiceUnavailable
	}
	answer(w, code, body)
}

func answer[Body any](w http.ResponseWriter, code int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	// This fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(body)
}
