package readyz

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keptAfter calls a hook that handler answers, and returns the connection that was kept, or nil.
func keptAfter(t *testing.T, handler http.HandlerFunc) (kept net.Conn, err error) {
	target := serve(t, handler)
	target.Keep = func(conn net.Conn) {
		kept = conn
		t.Cleanup(func() { conn.Close() })
	}
	err = Call(t.Context(), Check{Probe{HTTP: &HTTPGet{Port: 80, Path: "/restored"}}, target})
	return kept, err
}

func TestAKeptConnectionCarriesTheNextProbe(t *testing.T) {
	callers := make(chan string, 2)
	kept, err := keptAfter(t, func(_ http.ResponseWriter, r *http.Request) { callers <- r.RemoteAddr })
	require.NoError(t, err)
	require.NotNil(t, kept)

	target := Target{Dial: func(context.Context, uint16) (net.Conn, error) { return kept, nil }}
	require.NoError(t, Call(t.Context(), Check{Probe{HTTP: &HTTPGet{Port: 80, Path: "/readyz"}}, target}))
	assert.Equal(t, <-callers, <-callers)
}

func TestAConnectionThatCannotCarryAnotherRequestIsNotKept(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		fails   bool
	}{
		"the server closes it": {handler: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }},
		"the hook fails":       {handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, fails: true},
		"the body goes on": {handler: func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "more follows")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			kept, err := keptAfter(t, tc.handler)
			assert.Equal(t, tc.fails, err != nil, "%v", err)
			assert.Nil(t, kept)
		})
	}
}
