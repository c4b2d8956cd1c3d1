// Package daemon assembles `sluice serve`: a worker, the model gateways, the router and the operator, in one process on
// an embedded store.
package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/sluice-dev/sluice/internal/process"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/internal/api"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/operator/internal/throttle"
	"github.com/sluice-dev/sluice/runtime/workerserver"
)

// Config describes a daemon.
type Config struct {
	// Ingress is the router's address. Off loopback it needs a TokenFile.
	Ingress, Domain, TokenFile string
	// URL is where callers reach the router, if that is not the Domain at the port of Ingress.
	URL string
	// IssuerURL is the issuer of actors' tokens, if that is not the router.
	IssuerURL string
	// CertFile and KeyFile, unless empty, make the router and the API speak TLS.
	CertFile, KeyFile string
	TrustedProxies    []netip.Prefix
	// API, unless empty, is the remote API's address. Off loopback it needs a certificate, which may be its own.
	API, APICertFile, APIKeyFile string
	// ModelGateway is the loopback address of the model gateways.
	ModelGateway string
	// SuspendOnExit suspends the actors at every shutdown, and not only on SIGINT and SIGUSR1.
	SuspendOnExit bool
}

// Start starts the daemon's parts in p, which stops them in the opposite order.
func (c Config) Start(_ context.Context, p *process.Process, workerConfig workerserver.Config) error {
	server, err := workerserver.New(p, workerConfig)
	if err != nil {
		return err
	}
	// The lock makes this the only daemon, so it comes before anything is opened, bound or collected.
	dir := workerConfig.StateDir
	if err := dir.Lock(); err != nil {
		return err
	}
	store, err := embedded.Open(dir.Path(statedir.Store))
	if err != nil {
		return err
	}
	p.OnStop(store.Close)

	secure, err := c.routerTLS(p)
	if err != nil {
		return err
	}
	remote, err := c.listenForAPI(p, secure)
	if err != nil {
		return err
	}
	ingress, token, err := c.listenForIngress(p)
	if err != nil {
		return err
	}
	metrics, err := p.ServeMonitoring()
	if err != nil {
		return err
	}
	modelListener, err := p.ListenTCP("--model-gateway", c.ModelGateway)
	if err != nil {
		return err
	}
	models, err := startModels(p, dir, server.GatewayConfig(), modelListener)
	if err != nil {
		return err
	}
	worker, err := server.StartLocal()
	if err != nil {
		return err
	}

	name, _ := os.Hostname() // The name is only shown.
	var stopping atomic.Bool
	op, err := operator.New(operator.Config{
		Store: store, StoreRestored: store.Restored(), Platform: operator.Machine(name, worker), Logger: p.Log, Metrics: p.Registry,
		Domain: c.Domain, RouterToken: token, Models: models, Deletions: store, Root: worker.Authority.FirstPEM(),
		RouterURL: c.routerURL(ingress), TrustedProxies: c.TrustedProxies, Stopping: stopping.Load,
		Issuer: newIssuer(p, dir, cmp.Or(c.IssuerURL, strings.TrimSuffix(c.routerURL(ingress), "/"))),
	})
	if err != nil {
		return err
	}
	if err := op.Start(context.Background()); err != nil {
		return err
	}
	p.OnStop(func() error {
		if by := p.StoppedBy(); c.SuspendOnExit || by == syscall.SIGINT || by == syscall.SIGUSR1 {
			err := op.Shutdown(context.Background())
			// An actor that could not be suspended keeps its memory by running on.
			worker.TerminateAtStop = err == nil
			return err
		}
		op.Stop()
		return nil
	})
	p.ServeTLS(ingress, op.Router(), secure)
	if remote.Listener != nil {
		api.Serve(p, remote.Listener, op.API(), remote.secure, throttle.Defaults)
	}

	// The socket comes last, so that the daemon answers only once all its parts have started.
	socket, err := p.ListenUnix(dir.Path(statedir.ControlSocket))
	if err != nil {
		return err
	}
	p.SetReady(true)
	p.Serve(socket, op.Control())
	p.Defer(func() { stopping.Store(true) })
	p.Log.Info("serving", "version", p.Version, "ingress", ingress.Addr().String(), "api", remote.url(), "metrics", metrics, "modelGateway", models.Listener.String())
	// With this, `systemctl start` returns only once the socket answers.
	if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
		p.Log.Warn("cannot tell systemd that the daemon is ready", "error", err)
	}
	return nil
}

// routerTLS returns nil for a router without TLS.
func (c Config) routerTLS(p *process.Process) (*tls.Config, error) {
	switch {
	case (c.CertFile == "") != (c.KeyFile == ""):
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	case c.CertFile == "":
		return nil, nil
	}
	return p.ServerTLS(c.CertFile, c.KeyFile)
}

func (c Config) routerURL(ingress net.Listener) string {
	scheme := "http"
	if c.CertFile != "" {
		scheme = "https"
	}
	return cmp.Or(c.URL, fmt.Sprintf("%s://%s:%d", scheme, strings.Trim(cmp.Or(c.Domain, operator.DefaultDomain), "."), process.AddressOf(ingress).Port()))
}

// listenForIngress binds the router's address only once it is known that callers there can be trusted or checked.
func (c Config) listenForIngress(p *process.Process) (_ net.Listener, token string, err error) {
	address, err := net.ResolveTCPAddr("tcp", c.Ingress)
	if err != nil {
		return nil, "", fmt.Errorf("%w: choose another address with --ingress HOST:PORT", err)
	}
	if token, err = c.routerToken(address.IP); err != nil {
		return nil, "", err
	}
	listener, err := p.ListenTCP("--ingress", address.String())
	return listener, token, err
}

func (c Config) routerToken(ingress net.IP) (string, error) {
	if c.TokenFile == "" {
		if !ingress.IsLoopback() {
			return "", fmt.Errorf("--ingress %s is not on loopback, so callers must authenticate: add --ingress-token-file", c.Ingress)
		}
		return "", nil
	}
	text, err := os.ReadFile(c.TokenFile)
	token := strings.TrimSpace(string(text))
	if err == nil && token == "" {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return "", fmt.Errorf("--ingress-token-file: %w", err)
	}
	return token, nil
}
