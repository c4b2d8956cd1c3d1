package redirect_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/redirect"
)

// redirector answers the first request with a redirect, and keeps the requests.
type redirector struct {
	to       string
	requests []*http.Request
}

func (r *redirector) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	if r.requests = append(r.requests, req); len(r.requests) == 1 {
		resp.StatusCode, resp.Header = http.StatusTemporaryRedirect, http.Header{"Location": {r.to}}
	}
	return resp, nil
}

func send(t *testing.T, server *redirector, method, body string) error {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "https://origin.test/a", strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Authorization", "secret")
	resp, err := (&http.Client{Transport: redirect.Guard(server)}).Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestCredentialsFollowOnlyWithinTheOrigin(t *testing.T) {
	for to, want := range map[string]string{
		"/b":                         "secret",
		"https://origin.test:443/b":  "secret",
		"https://origin.test:8443/b": "",
		"https://cdn.origin.test/b":  "",
		"http://origin.test/b":       "",
	} {
		server := &redirector{to: to}
		require.NoError(t, send(t, server, http.MethodGet, ""))
		assert.Equal(t, want, server.requests[1].Header.Get("Authorization"), to)
	}
}

func TestABodyIsNotRepeatedAtAnotherOrigin(t *testing.T) {
	server := &redirector{to: "https://other.test/token"}
	assert.ErrorContains(t, send(t, server, http.MethodPost, "refresh_token=secret"), "refused to repeat")
	assert.Len(t, server.requests, 1)
}
