package model_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/test/fixture/provider"
)

const (
	providerKey = "sk-9fQ2/xLr7+Vb0TzK4mWc8HdY1"
	patience    = 30 * time.Second
	poll        = 5 * time.Millisecond

	chatPath     = "/gpt/v1/chat/completions"
	messagesPath = "/claude/v1/messages"
	hello        = `{"model":"asked","max_tokens":50,"messages":[{"role":"user","content":"hello"}]}`
	helloStream  = `{"model":"asked","max_tokens":50,"stream":true,"messages":[{"role":"user","content":"hello"}]}`
)

var (
	signingKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	publicKeys = []ed25519.PublicKey{signingKey.Public().(ed25519.PublicKey)}
)

// world is the gateway team/models, whose routes gpt and claude lead to one stand-in provider.
type world struct {
	t        *testing.T
	provider *provider.Provider
	upstream *httptest.Server
	path     string
	ledger   *model.Ledger
	server   *model.Server
	front    *httptest.Server
	log      lockedBuffer
	// token goes with each call of post and open.
	token string
}

// newWorld applies change to both routes.
func newWorld(t *testing.T, change func(*model.Route)) *world {
	t.Parallel()
	w := &world{t: t, provider: provider.New(providerKey), path: filepath.Join(t.TempDir(), "usage")}
	w.upstream = httptest.NewTLSServer(w.provider)
	t.Cleanup(w.upstream.Close)
	w.token = w.sign("job")
	ledger, err := model.OpenLedger(w.path)
	require.NoError(t, err)
	w.start(ledger, change)
	return w
}

func (w *world) start(ledger *model.Ledger, change func(*model.Route)) {
	server, err := model.NewServer(model.Options{
		Keys: publicKeys, Transport: w.upstream.Client().Transport, Ledger: ledger,
		Log: slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	require.NoError(w.t, err)
	front := httptest.NewServer(server)
	w.t.Cleanup(func() {
		server.Close()
		front.Close()
		assert.NoError(w.t, ledger.Close())
	})
	w.ledger, w.server, w.front = ledger, server, front
	w.configure(change)
}

func (w *world) configure(change func(*model.Route)) {
	routes := []model.Route{
		{Name: "gpt", Provider: model.OpenAI, BaseURL: w.upstream.URL + "/openai/v1/"},
		{Name: "claude", Provider: model.Anthropic, BaseURL: w.upstream.URL},
	}
	for i := range routes {
		routes[i].Model, routes[i].Key = "big-1", providerKey+"\n"
		routes[i].Pricing = model.Pricing{Input: "2.50", CachedInput: "0.25", CacheWrite: "3.125", Output: "10.00"}
		if change != nil {
			change(&routes[i])
		}
	}
	require.NoError(w.t, w.server.SetGateway("team", "models", routes))
}

func callerNamed(name string) model.Caller {
	return model.Caller{Kind: "AgentSandbox", Namespace: "team", Name: name, UID: "uid-" + name, Gateway: "models", Routes: []string{"gpt", "claude"}}
}

func (w *world) sign(name string) string { return signed(w.t, callerNamed(name), signingKey) }

func signed(t *testing.T, caller model.Caller, key ed25519.PrivateKey) string {
	token, err := caller.Sign(key)
	require.NoError(t, err)
	return token
}

// request takes headers as names and values in turn.
func (w *world) request(method, path string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(w.t.Context(), method, w.front.URL+path, body)
	require.NoError(w.t, err)
	if w.token != "" {
		req.Header.Set(model.CallerHeader, w.token)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	return req
}

// answer is a response that has been read.
type answer struct {
	status int
	header http.Header
	body   string
}

func (w *world) do(req *http.Request) answer {
	resp, err := w.front.Client().Transport.RoundTrip(req)
	require.NoError(w.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(w.t, err)
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func (w *world) post(path, body string, headers ...string) answer {
	return w.do(w.request(http.MethodPost, path, strings.NewReader(body), headers...))
}

// open starts a stream, and returns the rest once it has read the text until.
func (w *world) open(path, until string) io.ReadCloser {
	resp, err := w.front.Client().Do(w.request(http.MethodPost, path, strings.NewReader(helloStream)))
	require.NoError(w.t, err)
	w.t.Cleanup(func() { resp.Body.Close() })
	require.Equal(w.t, http.StatusOK, resp.StatusCode)
	for seen, one := "", make([]byte, 1); !strings.Contains(seen, until); seen += string(one) {
		_, err := io.ReadFull(resp.Body, one)
		require.NoError(w.t, err, seen)
	}
	return resp.Body
}

// refused checks an error in OpenAI's format.
func (w *world) refused(a answer, status int, code string) {
	w.t.Helper()
	var body struct {
		Error struct{ Code, Type, Message string }
	}
	require.Equal(w.t, status, a.status, a.body)
	require.NoError(w.t, json.Unmarshal([]byte(a.body), &body), a.body)
	assert.Equal(w.t, code, body.Error.Code, a.body)
	assert.NotEmpty(w.t, body.Error.Type)
	assert.NotEmpty(w.t, body.Error.Message)
}

func (w *world) total() model.Totals { return w.ledger.Report("").Total }

func (w *world) awaitCharges(n int64) model.Totals {
	require.Eventually(w.t, func() bool { return w.total().Requests == n }, patience, poll)
	return w.total()
}

func (w *world) sent() provider.Request {
	requests := w.provider.Requests()
	require.NotEmpty(w.t, requests)
	return requests[len(requests)-1]
}

// canned answers with a status and a body. It takes headers as names and values in turn.
func canned(status int, body string, headers ...string) provider.Reply {
	return provider.Reply{Handler: func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}}
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
