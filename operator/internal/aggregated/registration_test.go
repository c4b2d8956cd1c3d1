package aggregated

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// aggregator is an API server whose way to the operator can be blocked.
type aggregator struct {
	mu      sync.Mutex
	blocked bool
	stored  *apiService
}

func (a *aggregator) RoundTrip(req *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := httptest.NewRecorder()
	switch {
	case strings.Contains(req.URL.Path, "clusterroles"):
		answer(w, http.StatusOK, struct{}{})
	case req.Method == http.MethodPatch:
		a.stored = &apiService{}
		return w.Result(), json.NewDecoder(req.Body).Decode(a.stored)
	case a.stored == nil:
		w.WriteHeader(http.StatusNotFound)
	case req.Method == http.MethodDelete:
		a.stored = nil
	default:
		a.stored.Status.Conditions = []metav1.Condition{{Type: "Available", Status: metav1.ConditionTrue}}
		if a.blocked {
			a.stored.Status.Conditions[0].Status = metav1.ConditionFalse
		}
		answer(w, http.StatusOK, a.stored)
	}
	return w.Result(), nil
}

// roots returns those of the APIService, or "" if there is none.
func (a *aggregator) roots() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stored == nil {
		return ""
	}
	return string(a.stored.Spec.CABundle)
}

func TestBehindAFirewallTheAPIServiceIsMostlyAbsentAndReturnsOnceItOpens(t *testing.T) {
	var roots atomic.Pointer[[]byte]
	roots.Store(new([]byte("first")))
	synctest.Test(t, func(t *testing.T) {
		server := &aggregator{blocked: true}
		api, err := kubernetes.NewForConfig(&rest.Config{Host: "http://localhost", Transport: server, QPS: -1})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go (&Registration{Kubernetes: api, Log: slog.New(slog.DiscardHandler), Backend: &Backend{
			Roots:   func(context.Context) ([]byte, error) { return *roots.Load(), nil },
			Serving: func() bool { return true }, Alone: func(context.Context) (bool, error) { return true, nil },
		}}).Run(ctx)

		var absent, longest time.Duration
		for range 3 * 60 {
			time.Sleep(time.Second)
			if absent += time.Second; server.roots() != "" {
				absent = 0
			}
			longest = max(longest, absent)
		}
		assert.Greater(t, longest, time.Minute, "the namespace controller needs a chance to try again")

		server.mu.Lock()
		server.blocked = false
		server.mu.Unlock()
		time.Sleep(longestPause + 2*checkEvery)
		assert.Equal(t, "first", server.roots())

		roots.Store(new([]byte("second")))
		time.Sleep(2 * checkEvery)
		assert.Equal(t, "second", server.roots())

		stop()
		synctest.Wait()
		assert.Empty(t, server.roots())
	})
}
