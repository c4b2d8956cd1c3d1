package model_test

import (
	"crypto/ed25519"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/test/fixture/provider"
)

func TestACallNeedsAnIdentityThatWasGivenItsRoute(t *testing.T) {
	w := newWorld(t, nil)
	own, other := strings.Split(w.token, "."), strings.Split(w.sign("other"), ".")
	w.refused(w.post(chatPath, hello, model.CallerHeader, w.sign("other")), 401, "unverified_caller")
	for _, w.token = range []string{
		"", "v1.", "job", own[0] + "." + own[1], own[0] + "." + other[1] + "." + own[2],
		signed(t, callerNamed("job"), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	} {
		w.refused(w.post(chatPath, hello), 401, "unverified_caller")
	}
	assert.Contains(t, w.post(messagesPath, hello).body, `{"type":"error","error":{"type":"authentication_error"`)

	caller := callerNamed("job")
	caller.Routes = []string{"claude", "gone"}
	w.token = signed(t, caller, signingKey)
	w.refused(w.post(chatPath, hello), 403, "route_not_allowed")
	w.refused(w.post("/gone/v1/chat/completions", hello), 404, "not_found")
	assert.Equal(t, 404, w.post("/claude/../gpt/v1/chat/completions", hello).status)

	caller = callerNamed("job")
	caller.Namespace = "elsewhere"
	w.token = signed(t, caller, signingKey)
	w.refused(w.post(chatPath, hello), 503, "gateway_unavailable")
	assert.Empty(t, w.provider.Requests())
}

func TestOnlyMeteredEndpointsAreServed(t *testing.T) {
	w := newWorld(t, func(r *model.Route) { r.Model = "" })
	for _, path := range []string{"v1/files", "v1/batches", "v1/messages", "v1/responses/resp_1", "v1/models/../files", "v1/models/%2e%2e/files", "v1/models/a%3Fb", "chat/completions", ""} {
		w.refused(w.do(w.request(http.MethodGet, "/gpt/"+path, nil)), 404, "not_found")
	}
	w.refused(w.do(w.request(http.MethodDelete, "/gpt/v1/models/ft:1", nil)), 405, "method_not_allowed")
	w.refused(w.do(w.request(http.MethodGet, chatPath, nil)), 405, "method_not_allowed")
	assert.Empty(t, w.provider.Requests())

	assert.Contains(t, w.do(w.request(http.MethodGet, "/claude/v1/models?limit=5", nil)).body, "stand-in")
	assert.Equal(t, "limit=5", w.sent().Query)
	assert.Zero(t, w.total().Requests)
	assert.Equal(t, 200, w.post(chatPath, hello).status)
	assert.Equal(t, "asked", w.sent().Model, "nothing is pinned")
}

func TestUpstreamGetsTheRoutesKeyAndHeadersAndNoneOfTheCallersCredentials(t *testing.T) {
	w := newWorld(t, func(r *model.Route) {
		r.BaseURL = strings.TrimSuffix(r.BaseURL, "/openai/v1/") + "/v1?api-version=7"
		r.Guardrails.Headers = map[string]string{"x-guardrail": "strict", "anthropic-beta": "forced"}
	})
	for _, path := range []string{chatPath, messagesPath} {
		a := w.post(path+"?beta=true&key=mine&api-version=mine", hello, "Authorization", "Bearer mine", "X-Api-Key", "mine", "Api-Key", "mine",
			"Cookie", "mine", "OpenAI-Organization", "mine", "X-Guardrail", "mine", "Anthropic-Beta", "mine", "Connection", "X-Guardrail",
			"User-Agent", "agent/1")
		require.Equal(t, 200, a.status, a.body)
		sent := w.sent()
		assert.NotContains(t, fmt.Sprint(sent.Header), "mine")
		assert.NotContains(t, fmt.Sprint(sent.Header, a), w.token)
		assert.Equal(t, "api-version=7&beta=true", sent.Query)
		assert.Equal(t, []string{"strict"}, sent.Header.Values("X-Guardrail"))
		assert.Equal(t, "agent/1", sent.Header.Get("User-Agent"))
	}
	assert.Equal(t, "/v1/messages", w.sent().Path)
	assert.Equal(t, "2023-06-01", w.sent().Header.Get("Anthropic-Version"))
}

func TestRoutesAndKeysChangeLive(t *testing.T) {
	w := newWorld(t, nil)
	for _, key := range []string{"", "two\nlines"} {
		w.configure(func(r *model.Route) { r.Key = key })
		w.refused(w.post(chatPath, hello), 503, "key_unavailable")
	}
	assert.Empty(t, w.provider.Requests())

	w.configure(func(r *model.Route) { r.Key, r.Keyless = "", true })
	w.refused(w.post(chatPath, hello), 401, "key_rejected")
	assert.NotContains(t, w.sent().Header, "Authorization")

	w.configure(func(r *model.Route) { r.Model = "big-2" })
	require.ErrorContains(t, w.server.SetGateway("team", "models", []model.Route{{Name: "gpt"}}), "routes[0]: provider:")
	assert.Equal(t, 200, w.post(chatPath, hello).status)
	assert.Equal(t, "big-2", w.sent().Model)

	w.server.RemoveGateway("team", "models")
	w.refused(w.post(chatPath, hello), 503, "gateway_unavailable")
	assert.EqualValues(t, 1, w.total().Requests)
}

func TestTheKeyNeverComesBack(t *testing.T) {
	w := newWorld(t, nil)
	escaped := strings.ReplaceAll(providerKey, "/", `\/`)
	for name, reply := range map[string]provider.Reply{
		"rejected":  canned(401, `{"error":"`+providerKey+`"}`),
		"error":     canned(500, `{"error":"`+providerKey+`"}`, "X-Request-Id", providerKey, "X-Debug", providerKey),
		"shortened": canned(403, `{"error":"`+providerKey[5:]+`"}`),
		"escaped":   canned(400, `{"error":"`+strings.ReplaceAll(escaped, "+", `\u002B`)+`"}`),
		"answer":    canned(200, `{"text":"`+escaped+`"}`),
		"long":      canned(200, `{"text":"`+strings.Repeat(providerKey+" ", 30_000)+`"}`),
		"stream":    canned(200, "data: {\"text\":\""+providerKey+"\"}\n\n", "Content-Type", "text/event-stream"),
	} {
		w.provider.Script(reply)
		a := w.post(chatPath, hello)
		assert.False(t, strings.Contains(fmt.Sprint(a), providerKey[14:]), name)
		assert.NotEmpty(t, a.body, name)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	w := newWorld(t, nil)
	w.provider.Script(canned(http.StatusTemporaryRedirect, "", "Location", w.upstream.URL+"/v1/chat/completions"))
	a := w.post(chatPath, hello)
	w.refused(a, 502, "upstream_invalid")
	assert.Empty(t, a.header.Get("Location"))
	assert.Len(t, w.provider.Requests(), 1)
}

func TestBadBodiesAreNotForwarded(t *testing.T) {
	w := newWorld(t, nil)
	for _, body := range []string{"", `{"model":`, `{"model":"a","MODEL":"b"}`, `{"a":` + strings.Repeat("[", 100_000)} {
		w.refused(w.post(chatPath, body), 400, "invalid_request")
	}
	w.refused(w.post(chatPath, hello, "Content-Encoding", "gzip"), 415, "unsupported_encoding")

	// The body never comes, so only its claimed length can have been judged.
	never, _ := io.Pipe()
	defer never.Close()
	claimed := w.request(http.MethodPost, chatPath, never)
	claimed.ContentLength = 32<<20 + 1
	w.refused(w.do(claimed), 413, "request_too_large")

	chunked := w.request(http.MethodPost, chatPath, nil)
	chunked.ContentLength = -1
	for range 3 { // More than a caller may have in flight, unless each is given back.
		chunked.Body = io.NopCloser(strings.NewReader(strings.Repeat(" ", 32<<20) + hello))
		recorder := httptest.NewRecorder()
		w.server.ServeHTTP(recorder, chunked)
		assert.Equal(t, 413, recorder.Code)
	}
	assert.Empty(t, w.provider.Requests())
}

func TestPatternsRefuseWithoutQuotingAndPromptsAreNeverLogged(t *testing.T) {
	const secret = "AKIA0123456789ABCDEF"
	w := newWorld(t, func(r *model.Route) { r.Guardrails.DenyPatterns = []string{"unused", "AKIA[0-9A-Z]{16}"} })
	for _, a := range []answer{
		w.post(chatPath, strings.Replace(hello, "hello", `\u0041`+secret[1:], 1)),
		w.post(chatPath, hello, "User-Agent", secret),
		w.post(chatPath+"?beta="+secret, hello),
	} {
		w.refused(a, 400, "denied_by_pattern")
		assert.Contains(t, a.body, "denyPatterns[1]")
		assert.NotContains(t, a.body, "AKIA")
	}
	assert.Empty(t, w.provider.Requests())

	w.provider.Script(canned(401, "hello"), canned(500, "hello"))
	for range 3 {
		w.post(chatPath, hello)
	}
	w.upstream.Close()
	w.refused(w.post(chatPath, hello), 502, "upstream_unreachable")
	assert.Contains(t, w.log.String(), "cannot be reached")
	for _, text := range []string{"hello", "AKIA", providerKey, w.token} {
		assert.NotContains(t, w.log.String(), text)
	}
}
