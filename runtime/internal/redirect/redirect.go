// Package redirect makes it safe for an HTTP client that carries credentials to follow redirects.
package redirect

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

const maxHops = 10

// Guard returns a transport for use under an http.Client. It ends redirect loops, and once a redirect leads to
// another scheme, host or port it drops the first request's credentials and refuses to send its body, which can hold a
// token. By itself, http.Client forwards credentials to sub-domains and from HTTPS to HTTP.
func Guard(next http.RoundTripper) http.RoundTripper {
	return guard{next}
}

type guard struct{ next http.RoundTripper }

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	first, hops := req, 0
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
		hops++
	}
	if hops > maxHops {
		return nil, fmt.Errorf("stopped after %d redirects", maxHops)
	}
	out := req
	if !SameOrigin(first.URL, req.URL) {
		if req.Body != nil && req.Body != http.NoBody {
			req.Body.Close()
			return nil, fmt.Errorf("refused to repeat a %s request for %s at %s", req.Method, first.URL.Host, req.URL.Host)
		}
		out = req.Clone(req.Context())
		out.Header.Del("Referer")
		for _, header := range []string{"Authorization", "X-Amz-Security-Token"} {
			// A different value was obtained for the new host, as when one registry redirects to another.
			if out.Header.Get(header) == first.Header.Get(header) {
				out.Header.Del(header)
			}
		}
	}
	resp, err := g.next.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	resp.Request = req // The next hop finds the first request through this, and not every transport sets it.
	return resp, nil
}

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && port(a) == port(b)
}

func port(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Port()
	case u.Scheme == "https":
		return "443"
	}
	return "80"
}

// HideQuery removes the query from the URL in an http.Client's error. A redirect's query is often a signature that
// gives access to the content.
func HideQuery(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL, _, _ = strings.Cut(failed.URL, "?")
	}
	return err
}
