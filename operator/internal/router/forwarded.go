package router

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strings"
)

// trusts reports whether a request comes straight from a proxy that may say who its caller is.
func (p *proxy) trusts(req *http.Request) bool {
	peer, err := netip.ParseAddrPort(req.RemoteAddr)
	return err == nil && slices.ContainsFunc(p.trusted, func(proxies netip.Prefix) bool { return proxies.Contains(peer.Addr().Unmap().WithZone("")) })
}

func isForwarded(header string) bool {
	// Some servers take an underscore for a dash.
	return header == "Forwarded" || strings.HasPrefix(strings.ToLower(strings.ReplaceAll(header, "_", "-")), "x-forwarded-")
}

// setForwarded keeps what a trusted proxy says of its caller, and replaces what anyone else says.
func (p *proxy) setForwarded(r *httputil.ProxyRequest) {
	if !p.trusts(r.In) {
		maps.DeleteFunc(r.Out.Header, func(header string, _ []string) bool { return isForwarded(header) })
		r.SetXForwarded()
		return
	}
	r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
	r.SetXForwarded()
	for _, header := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[header]; values != nil {
			r.Out.Header[header] = values
		}
	}
}
