package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/http/httpproxy"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/internal/http1"
	"github.com/sluice-dev/sluice/egress/internal/relay"
	"github.com/sluice-dev/sluice/egress/policy"
)

// proxy is the upstream proxy. A nil one carries nothing.
type proxy struct {
	address string
	// tlsName is set for an https proxy.
	tlsName string
	fields  http1.Fields
	choose  func(*url.URL) (*url.URL, error)
}

func newProxy(u *url.URL, noProxy string) (*proxy, error) {
	if u == nil {
		return nil, nil
	}
	if u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		// The URL is not quoted: without a scheme, its password cannot be told from the rest.
		return nil, errors.New("the upstream proxy must be an http or https URL, such as http://proxy.example.com:3128")
	}
	p, port := &proxy{}, "80"
	if u.Scheme == "https" {
		p.tlsName, port = u.Hostname(), "443"
	}
	p.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	p.choose = (&httpproxy.Config{HTTPSProxy: "http://" + p.address, NoProxy: noProxy}).ProxyFunc()
	if u.User != nil {
		password, _ := u.User.Password()
		basic := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		p.fields = http1.Fields{{Name: "Proxy-Authorization", Value: "Basic " + basic}}
	}
	return p, nil
}

func (p *proxy) carries(host string, port uint16) bool {
	if p == nil {
		return false
	}
	via, err := p.choose(&url.URL{Scheme: "https", Host: hostPort(policy.Target{Host: host, Port: port})})
	return err != nil || via != nil
}

// tunnel asks the proxy for a connection to the target. The operator chose the proxy, so its address is not guarded.
func (g *Gateway) tunnel(ctx context.Context, via *uplink, t policy.Target) (*socket, *Error) {
	p := g.proxy
	unreachable := func(err error, why string) *Error {
		return failure(t, audit.Unreachable, err, "could not connect to %s through the upstream proxy %s: %s", hostPort(t), p.address, why)
	}
	raw, err := via.dial(ctx, "tcp", p.address)
	if err != nil {
		return nil, unreachable(err, describe(err))
	}
	conn := raw
	if p.tlsName != "" {
		conn = tls.Client(raw, &tls.Config{ServerName: p.tlsName, RootCAs: g.roots()})
	}
	stop := context.AfterFunc(ctx, func() { relay.Close(raw) })
	status, err := p.ask(conn, hostPort(t))
	if !stop() {
		err = ctx.Err()
	}
	if err == nil && status/100 == 2 {
		return &socket{conn: conn}, nil
	}
	relay.Close(raw)
	if err != nil {
		return nil, unreachable(err, describeTLS(err))
	}
	return nil, unreachable(nil, fmt.Sprintf("it answered %d %s", status, http.StatusText(status)))
}

func (p *proxy) ask(conn net.Conn, authority string) (status int, err error) {
	w := http1.Writer{W: conn}
	w.Request(&http1.Request{
		Method: http.MethodConnect, Target: authority, Host: authority,
		Head: http1.Head{Fields: p.fields, Length: http1.NoLength},
	})
	if err := w.End(nil); err != nil {
		return 0, err
	}
	var resp http1.Response
	err = http1.ReadResponse(bufio.NewReader(byteByByte{conn}), maxResponseHead, http.MethodConnect, &resp)
	return resp.Status, err
}

// byteByByte keeps a buffered reader from taking the greeting of a server that speaks first.
type byteByByte struct{ r io.Reader }

func (b byteByByte) Read(p []byte) (int, error) { return b.r.Read(p[:min(len(p), 1)]) }
