package bench_test

import (
	"crypto/ed25519"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/test/fixture/provider"
)

const modelRounds = 2001

// modelGateway governs upstream with everything but a webhook, whose time would be its own. It returns a base URL and a token.
func modelGateway(b *testing.B, upstream *httptest.Server) (url, token string, ledger *model.Ledger) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(b, err)
	ledger, err = model.OpenLedger(filepath.Join(b.TempDir(), "usage"))
	require.NoError(b, err)
	server, err := model.NewServer(model.Options{Keys: []ed25519.PublicKey{public}, Transport: upstream.Client().Transport, Ledger: ledger})
	require.NoError(b, err)
	require.NoError(b, server.SetGateway("bench", "models", []model.Route{{
		Name: "default", Provider: model.OpenAI, BaseURL: upstream.URL + "/v1", Model: "big-1", Key: originToken,
		RateLimit: model.RateLimit{RequestsPerMinute: 1e6, TokensPerMinute: 1e9},
		BudgetUSD: "1000", Pricing: model.Pricing{Input: "2.50", CachedInput: "0.25", Output: "10.00"},
		Guardrails: model.Guardrails{
			DenyPatterns:    []string{`AKIA[0-9A-Z]{16}`, `-----BEGIN [A-Z ]*PRIVATE KEY-----`, `\b\d{3}-\d{2}-\d{4}\b`, `(?i)password\s*[:=]`},
			MaxOutputTokens: 4096, Headers: map[string]string{"X-Guardrail": "strict"},
		},
	}}))
	front := httptest.NewServer(server)
	b.Cleanup(func() {
		front.Close()
		server.Close()
		assert.NoError(b, ledger.Close())
	})
	token, err = model.Caller{Kind: "Actor", Namespace: "bench", Name: "a", UID: "1", Gateway: "models", Routes: []string{"default"}}.Sign(private)
	require.NoError(b, err)
	return front.URL + model.BasePath(model.OpenAI, "default"), token, ledger
}

// conversation is a chat completion of at least 10 KiB, in turns of prose and code, each in two parts.
func conversation(stream bool) string {
	text := strconv.Quote(strings.Repeat("The parser at line 42 drops a well-formed \"path\" value, as this shows:\n\tif p := next(); p != nil {\n", 5))
	turn := `{"role":"user","content":[{"type":"text","text":` + text + `},{"type":"text","text":` + text + `}]}`
	return fmt.Sprintf(`{"model":"asked","stream":%t,"messages":[%s]}`, stream, strings.Repeat(turn+",", 10<<10/len(turn))+turn)
}

func BenchmarkModelGateway(b *testing.B) {
	upstream := httptest.NewTLSServer(provider.New(originToken))
	defer upstream.Close()
	gateway, token, ledger := modelGateway(b, upstream)
	milliseconds := func(base, body string) float64 {
		req, err := http.NewRequest(http.MethodPost, base+"/chat/completions", strings.NewReader(body))
		require.NoError(b, err)
		req.Header.Set("Authorization", "Bearer "+originToken)
		req.Header.Set(model.CallerHeader, token)
		start := time.Now()
		resp, err := upstream.Client().Do(req)
		require.NoError(b, err)
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		took := time.Since(start)
		require.NoError(b, err)
		require.Equal(b, http.StatusOK, resp.StatusCode, string(answer))
		return took.Seconds() * 1000
	}
	for _, kind := range []string{"plain", "streamed"} {
		body := conversation(kind == "streamed")
		var direct, governed []float64
		for range modelRounds {
			direct = append(direct, milliseconds(upstream.URL+"/v1", body))
			governed = append(governed, milliseconds(gateway, body))
		}
		with, without := percentile(governed, 50), percentile(direct, 50)
		verdict(b, "Added by the model gateway to a "+kind+" call of 10 KiB, at the median",
			fmt.Sprintf("%.2f ms (%.2f and %.2f ms)", with-without, with, without), "at most 2 ms", with-without <= 2)
	}
	require.EqualValues(b, 2*modelRounds, ledger.Report("").Total.Requests)
}
