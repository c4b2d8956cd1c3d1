package readyz

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func serve(t *testing.T, handler http.HandlerFunc) Target {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Target{Name: "app", Dial: func(context.Context, uint16) (net.Conn, error) {
		return net.Dial("tcp", server.Listener.Addr().String())
	}}
}

func execCheck(timeout time.Duration, run func(context.Context) error) Check {
	return Check{
		Probe:  Probe{Exec: []string{"check"}, Timeout: timeout},
		Target: Target{Name: "app", Exec: func(ctx context.Context, _ []string) error { return run(ctx) }},
	}
}

var errNotYet = errors.New("not yet")

func TestHTTPProbePassesOnTheFirstGoodStatus(t *testing.T) {
	var requests atomic.Int32
	target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/readyz?full=1", r.RequestURI)
		w.WriteHeader(http.StatusEarlyHints)
		if requests.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	require.NoError(t, Wait(t.Context(), Check{Probe{HTTP: &HTTPGet{Port: 80, Path: "readyz?full=1"}}, target}))
	assert.EqualValues(t, 3, requests.Load())
}

func TestTCPProbeWaitsForAConnection(t *testing.T) {
	target := serve(t, nil)
	dial, dials := target.Dial, 0
	target.Dial = func(ctx context.Context, port uint16) (net.Conn, error) {
		if dials++; dials < 3 {
			return nil, errNotYet
		}
		return dial(ctx, port)
	}
	require.NoError(t, Wait(t.Context(), Check{Probe{TCP: &TCPSocket{Port: 80}}, target}))
	assert.Equal(t, 3, dials)
}

func TestReadinessIsNoticedPromptlyWithoutSpinning(t *testing.T) {
	for _, tc := range []struct {
		boot, lag time.Duration
		attempts  int
	}{
		{100 * time.Millisecond, 3 * time.Millisecond, 60},
		{time.Second, 5 * time.Millisecond, 400},
		{time.Minute, 20 * time.Millisecond, 4000},
	} {
		synctest.Test(t, func(t *testing.T) {
			begun, attempts := time.Now(), 0
			require.NoError(t, Wait(t.Context(), execCheck(time.Hour, func(context.Context) error {
				if attempts++; time.Since(begun) < tc.boot {
					return errNotYet
				}
				return nil
			})))
			assert.LessOrEqual(t, time.Since(begun)-tc.boot, tc.lag)
			assert.Less(t, attempts, tc.attempts)
		})
	}
}

func TestASlowProbeStillPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.NoError(t, Wait(t.Context(), execCheck(0, func(ctx context.Context) error {
			select {
			case <-time.After(3 * time.Second):
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})))
	})
}

func TestTimeoutNamesTheProbeAndItsLastAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passing := execCheck(0, func(context.Context) error { return nil })
		err := WaitAll(t.Context(), []Check{passing, execCheck(0, func(context.Context) error { return errNotYet })})
		require.ErrorAs(t, err, new(*TimeoutError))
		assert.EqualError(t, err, `container "app" did not pass exec "check" within 30s (not yet)`)
	})
}

func TestCancellingEndsAHangingProbeWithTheCause(t *testing.T) {
	exited := errors.New("container exited")
	ctx, cancel := context.WithCancelCause(t.Context())
	target := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel(exited)
		<-r.Context().Done()
	})
	assert.ErrorIs(t, WaitAll(ctx, []Check{{Probe{HTTP: &HTTPGet{Port: 80}, Timeout: time.Hour}, target}}), exited)
}

func TestAHookThatFailsIsNotCalledAgain(t *testing.T) {
	var calls atomic.Int32
	target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	})
	require.EqualError(t, Call(t.Context(), Check{Probe{HTTP: &HTTPGet{Port: 80}}, target}), "status 500")
	assert.EqualValues(t, 1, calls.Load())
}

func TestValidateRefusesProbesThatCannotPass(t *testing.T) {
	for _, probe := range []Probe{
		{},
		{HTTP: &HTTPGet{}},
		{TCP: &TCPSocket{}},
		{HTTP: &HTTPGet{Port: 80, Path: "/a\r\nX: y"}},
		{TCP: &TCPSocket{Port: 80}, Exec: []string{"true"}},
	} {
		assert.Error(t, probe.Validate(), "%+v", probe)
	}
}
