// Package aggregated owns the operator's end of the aggregated API: the server that the API server calls, and the
// APIService that leads there. It authenticates callers, and leaves what they may do to the package rights.
package aggregated

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/internal/rights"
	"github.com/sluice-dev/sluice/operator/streams"
)

const (
	// renewal is how often the server reads whom to trust.
	renewal = 30 * time.Second
	// A request is read before its rights are known, and every user of the cluster can send one. Only Apply can be larger
	// than smallRequest, and only largeRequests of those are served at once.
	smallRequest  = 2 << 20
	largeRequests = 2
)

// Config is what the server works with. Every field is required.
type Config struct {
	Kubernetes kubernetes.Interface
	// Service must have a rights.Guard as its interceptor.
	Service http.Handler
	// TLS has a certificate for the Service that the APIService names.
	TLS *tls.Config
	Log *slog.Logger
}

type server struct {
	Config
	proxy atomic.Pointer[frontProxy]
	large *semaphore.Weighted
}

// Serve answers the API server on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	s := &server{Config: config, large: semaphore.NewWeighted(largeRequests)}
	go wait.UntilWithContext(ctx, s.renew, renewal)

	mux := http.NewServeMux()
	tunnel := tunnel(http.HandlerFunc(s.call))
	discovery := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: streams.Group + "/" + streams.Version}
	for _, stream := range streams.All {
		mux.Handle("GET "+streams.Route{Stream: stream, Namespace: "{namespace}", Name: "{name}"}.Path(), s.authenticate(stream, tunnel))
		discovery.APIResources = append(discovery.APIResources, metav1.APIResource{
			Name: stream.Resource + "/" + stream.Subresource, Namespaced: true, Kind: "Stream", Verbs: []string{stream.Verb()},
		})
	}
	mux.Handle("GET "+streams.ServicePath, s.authenticate(streams.Stream{}, tunnel))
	mux.Handle("POST "+streams.ServicePath+"/", s.authenticate(streams.Stream{}, http.StripPrefix(streams.ServicePath, http.HandlerFunc(s.call))))
	mux.HandleFunc("GET "+streams.Root, func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, discovery) })

	// authenticate verifies the certificate, against roots that can change.
	tlsConfig := config.TLS.Clone()
	tlsConfig.ClientAuth = tls.RequestClientCert
	web := &http.Server{
		Handler: mux, TLSConfig: tlsConfig, ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:    slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	context.AfterFunc(ctx, func() { _ = web.Close() })
	if err := web.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve %s: %w", streams.Group, err)
	}
	return nil
}

func (s *server) renew(ctx context.Context) {
	// This fails only once ctx has ended.
	_ = backoff.Policy{First: time.Second, Max: renewal}.Retry(ctx, func() error {
		err := s.loadFrontProxy(ctx)
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("the sluice command may not work on this cluster", "error", err)
		}
		return err
	})
}

// authenticate admits only the API server, and passes on the user whom it names and the object that the path names.
func (s *server) authenticate(stream streams.Stream, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		proxy := s.proxy.Load()
		if proxy == nil {
			refuse(w, apierrors.NewServiceUnavailable("the operator does not know yet how to recognise the API server"))
			return
		}
		caller := rights.Caller{
			Subject: proxy.subject(req.Header),
			Route:   streams.Route{Stream: stream, Namespace: req.PathValue("namespace"), Name: req.PathValue("name")},
		}
		if !proxy.sent(req) || caller.Subject.User == "" {
			refuse(w, apierrors.NewUnauthorized("the operator serves only users of the Kubernetes API server"))
			return
		}
		next.ServeHTTP(w, req.WithContext(rights.WithCaller(req.Context(), caller)))
	}
}

// call bounds the memory that callers with no rights can take.
func (s *server) call(w http.ResponseWriter, req *http.Request) {
	// A request that was compressed could grow past any limit on its body. Without these it cannot be read.
	for _, name := range []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		req.Header.Del(name)
	}
	switch {
	case rights.CallerOf(req.Context()).Route.Stream == streams.ActorExec && streams.HasInput(req.URL.Path):
		// Its input has no end, and the API server has found that this user has a right on the actor.
	case req.URL.Path == servicev1.SluiceApplyProcedure && (req.ContentLength < 0 || req.ContentLength > smallRequest):
		if s.large.Acquire(req.Context(), 1) != nil {
			return // The caller has gone.
		}
		defer s.large.Release(1)
		// One that stalls must not keep the others out. Every ResponseWriter of net/http has deadlines.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * time.Minute))
	default:
		req.Body = http.MaxBytesReader(w, req.Body, smallRequest)
	}
	s.Service.ServeHTTP(w, req)
}

// refuse answers with an error, in the form that the API server passes on.
func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	answer(w, int(status.Code), status)
}

func answer[Body any](w http.ResponseWriter, code int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	// This fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(body)
}
