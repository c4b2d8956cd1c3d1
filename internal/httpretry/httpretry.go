// Package httpretry repeats HTTP requests that a server is too busy or too ill to answer.
package httpretry

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice-dev/sluice/internal/backoff"
)

const (
	attempts = 5
	// firstWait doubles with each attempt. Up to as much again is added, so that workers do not all return together.
	firstWait = 100 * time.Millisecond
	// maxWait bounds the sum of one request's waits.
	maxWait = 90 * time.Second
)

// Transport returns a transport that repeats a request after 429 or a 5xx, never sooner than Retry-After says. If that
// is beyond its bound or the request's deadline, it returns the answer at once. Every request must be safe to repeat.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type waitKey struct{}

// OnWait returns a context whose requests announce each wait, so that a watchdog does not take it for silence.
func OnWait(ctx context.Context, announce func(time.Duration)) context.Context {
	return context.WithValue(ctx, waitKey{}, announce)
}

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, left := req.Context(), maxWait
	repeatable := req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
	for attempt := 1; ; attempt++ {
		resp, err := t.next.RoundTrip(req)
		if err != nil || !isTemporary(resp.StatusCode) || !repeatable || attempt == attempts {
			return resp, err
		}
		least := backoff.Policy{First: firstWait, Max: maxWait}.Delay(attempt)
		wait := max(least, retryAfter(resp.Header)) + rand.N(least)
		if deadline, ok := ctx.Deadline(); wait > left || ok && wait >= time.Until(deadline) {
			return resp, nil
		}
		left -= wait
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // The connection can then be used again.
		resp.Body.Close()
		if announce, ok := ctx.Value(waitKey{}).(func(time.Duration)); ok {
			announce(wait)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
		if req.GetBody != nil {
			req = req.Clone(ctx)
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func isTemporary(status int) bool {
	return status == http.StatusTooManyRequests ||
		status/100 == 5 && status != http.StatusNotImplemented && status != http.StatusHTTPVersionNotSupported
}

// retryAfter returns 0 for a header that is missing or malformed.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	// Out of range, ParseUint returns the largest value. With 32 bits that fits a Duration.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	when, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may differ from ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(when.Sub(now), 2*maxWait)
}
