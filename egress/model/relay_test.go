package model_test

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/test/fixture/provider"
)

const (
	textChunk  = `data: {"choices":[{"delta":{"content":"twelve bytes"},"finish_reason":"stop"}]}` + "\n\n"
	usageChunk = `data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":9}}` + "\n\n"
	doneChunk  = "data: [DONE]\n\n"
)

var streamPaths = []string{chatPath, "/gpt/v1/responses", messagesPath}

func TestChunksArriveWhileTheProviderIsStillWorking(t *testing.T) {
	w := newWorld(t, nil)
	for _, path := range streamPaths {
		hold := make(chan struct{})
		w.provider.Script(provider.Reply{Text: "first second", Hold: hold})
		stream := w.open(path, "first")
		close(hold)
		rest, err := io.ReadAll(stream)
		require.NoError(t, err)
		assert.Contains(t, string(rest), "second")
	}
	assert.Equal(t, "0.001455", w.total().CostUSD.String())
}

func TestAStreamIsPassedOnUnchangedButForTheUsageChunk(t *testing.T) {
	w := newWorld(t, nil)
	before := ": comment\r\n\r\n" + `data: {"choices":[],"usage":null}` + "\r\n\r\n" + "data: not JSON\n\n" + textChunk
	w.provider.Script(canned(200, before+usageChunk+doneChunk))
	assert.Equal(t, before+doneChunk, w.post(chatPath, helloStream).body)
	assert.Contains(t, string(w.sent().Body), `"stream_options":{"include_usage":true}`)

	split := "event: response.completed\ndata: {\"type\":\"response.completed\",\ndata: \"response\":{\"usage\":{\"input_tokens\":100}}}\n\n"
	w.provider.Script(canned(200, split))
	assert.Equal(t, split, w.post("/gpt/v1/responses", helloStream).body)
	assert.Equal(t, model.Tokens{Input: 107, Output: 9}, w.total().Tokens)
	assert.Zero(t, w.total().EstimatedRequests)
}

func TestAnAbandonedStreamIsStoppedAndChargedByEstimate(t *testing.T) {
	w := newWorld(t, nil)
	for i, path := range streamPaths {
		w.provider.Script(provider.Reply{Text: strings.Repeat("x", 38) + "! unsent", Hold: make(chan struct{})})
		w.open(path, "!").Close()
		w.awaitCharges(int64(i + 1))
	}
	// Each saw 40 bytes of output. Anthropic had counted the input; the others have 29 bytes of it.
	assert.Equal(t, model.Tokens{Input: 100 + 2*8, Output: 3 * 10, CacheRead: 40, CacheWrite: 8}, w.total().Tokens)
	assert.EqualValues(t, 3, w.total().EstimatedRequests)
}

func TestLeavingJustBeforeTheCountsDoesNotAvoidThem(t *testing.T) {
	w := newWorld(t, nil)
	left := make(chan struct{})
	w.front = httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		context.AfterFunc(req.Context(), func() { left <- struct{}{} })
		w.server.ServeHTTP(out, req)
	}))
	defer w.front.Close()
	w.provider.Script(provider.Reply{Handler: func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, textChunk)
		out.(http.Flusher).Flush()
		<-left
		_, _ = io.WriteString(out, usageChunk+doneChunk)
	}})
	w.open(chatPath, "stop").Close()
	assert.Equal(t, model.Tokens{Input: 7, Output: 9}, w.awaitCharges(1).Tokens)

	ctx, leave := context.WithCancel(t.Context())
	w.provider.Script(provider.Reply{Handler: func(out http.ResponseWriter, _ *http.Request) {
		leave()
		<-left
		_, _ = io.WriteString(out, `{"usage":{"prompt_tokens":1000,"completion_tokens":2000}}`)
	}})
	_, err := w.front.Client().Do(w.request(http.MethodPost, chatPath, strings.NewReader(hello)).WithContext(ctx)) //nolint:bodyclose // It fails.
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, model.Tokens{Input: 1007, Output: 2009}, w.awaitCharges(2).Tokens)
	assert.Zero(t, w.total().EstimatedRequests)
}

func TestAStreamThatBreaksUpstreamBreaksForTheCallerAndIsCharged(t *testing.T) {
	w := newWorld(t, nil)
	w.provider.Script(provider.Reply{Handler: func(out http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(out, textChunk)
		out.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}})
	_, err := io.ReadAll(w.open(chatPath, "stop"))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.EqualValues(t, 3, w.total().Output)
	assert.EqualValues(t, 1, w.total().EstimatedRequests)
}

func TestGzipIsDecodedAndNotHeldBack(t *testing.T) {
	w := newWorld(t, nil)
	next := make(chan struct{})
	compressed := func(first, rest string) provider.Reply {
		return provider.Reply{Handler: func(out http.ResponseWriter, req *http.Request) {
			out.Header().Set("Content-Encoding", "gzip")
			zip := gzip.NewWriter(out)
			defer zip.Close()
			_, _ = io.WriteString(zip, first)
			assert.NoError(t, zip.Flush())
			out.(http.Flusher).Flush()
			select {
			case <-next:
			case <-req.Context().Done():
			}
			_, _ = io.WriteString(zip, rest)
		}}
	}
	const plain = `{"usage":{"prompt_tokens":100}}`
	w.provider.Script(compressed(textChunk, usageChunk+doneChunk), compressed("", plain), canned(200, "?", "Content-Encoding", "br"))
	stream := w.open(chatPath, textChunk)
	close(next)
	rest, err := io.ReadAll(stream)
	require.NoError(t, err)
	assert.Equal(t, doneChunk, string(rest))
	assert.Equal(t, plain, w.post(chatPath, hello).body)
	assert.Equal(t, model.Tokens{Input: 107, Output: 9}, w.total().Tokens)

	w.refused(w.post(chatPath, hello), 502, "upstream_invalid")
	assert.EqualValues(t, 1, w.total().EstimatedRequests)
}

func TestALongAnswerIsPassedOnWholeAndMetered(t *testing.T) {
	w := newWorld(t, nil)
	long := `{"data":[` + strings.Repeat("0.125,", 100_000) + `1],"usage":{"prompt_tokens":77}}` + "\n"
	w.provider.Script(canned(200, long))
	assert.True(t, long == w.post("/gpt/v1/embeddings", `{"input":"a"}`).body)
	assert.Equal(t, model.Tokens{Input: 77}, w.total().Tokens)
}

func TestCloseChargesTheCallsInFlight(t *testing.T) {
	w := newWorld(t, nil)
	w.provider.Script(provider.Reply{Hold: make(chan struct{})})
	w.open(messagesPath, "Hello")
	w.server.Close()
	assert.EqualValues(t, 1, w.total().EstimatedRequests)
	w.refused(w.post(chatPath, hello), 503, "gateway_unavailable")
}

func TestAnAbandonedStreamUnderALimitIsReadToItsCounts(t *testing.T) {
	w := newWorld(t, nil)
	for i, limit := range []func(*model.Route){
		func(r *model.Route) { r.BudgetUSD = "5" }, func(r *model.Route) { r.RateLimit.TokensPerMinute = 1000 },
	} {
		w.configure(limit)
		w.provider.Script(provider.Reply{Handler: func(out http.ResponseWriter, req *http.Request) {
			_, _ = io.WriteString(out, `data: {"choices":[{"delta":{"content":"first"}}]}`+"\n\n")
			out.(http.Flusher).Flush()
			// A gateway that stops the call does so as its caller leaves.
			select {
			case <-req.Context().Done():
			case <-time.After(200 * time.Millisecond):
				_, _ = io.WriteString(out, textChunk+usageChunk+doneChunk)
			}
		}})
		w.open(chatPath, "first").Close()
		assert.Zero(t, w.awaitCharges(int64(i+1)).EstimatedRequests)
	}
	assert.Equal(t, model.Tokens{Input: 14, Output: 18}, w.total().Tokens)
}

func TestACallThatFailsIsChargedOnlyIfItWasSent(t *testing.T) {
	w := newWorld(t, nil)
	w.provider.Script(provider.Reply{Handler: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }})
	w.refused(w.post(chatPath, hello), 502, "upstream_unreachable")
	w.upstream.Close()
	w.refused(w.post(chatPath, hello), 502, "upstream_unreachable")
	assert.EqualValues(t, 1, w.total().EstimatedRequests)
	assert.Equal(t, model.Tokens{Input: 8}, w.total().Tokens)
}
