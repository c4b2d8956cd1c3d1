package image

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sluice-dev/sluice/runtime/image/reference"
	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

// Auth holds registry credentials, which are tried in order and before the user's own Docker credentials.
type Auth struct {
	// DockerConfigs holds the .dockerconfigjson of each of the imagePullSecrets.
	DockerConfigs [][]byte
}

// newRegistries puts off loading the system's roots, which takes far longer than a cached pull.
func newRegistries(opts Options) (func() oci.Registries, error) {
	if len(opts.UpstreamCA) > 0 && !x509.NewCertPool().AppendCertsFromPEM(opts.UpstreamCA) {
		return nil, errors.New("--upstream-ca holds no PEM certificate")
	}
	return sync.OnceValue(func() oci.Registries {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(opts.UpstreamCA)
		proxy := http.ProxyFromEnvironment
		if opts.Proxy != nil {
			proxy = http.ProxyURL(opts.Proxy)
		}
		dialer := &net.Dialer{Timeout: 10 * time.Second, Resolver: resolverAt(opts.Resolver)}
		return oci.Registries{Insecure: opts.InsecureRegistries, Transport: &http.Transport{
			Proxy:               proxy,
			DialContext:         dialer.DialContext,
			TLSClientConfig:     &tls.Config{RootCAs: roots},
			TLSHandshakeTimeout: 10 * time.Second,
			IdleConnTimeout:     30 * time.Second,
			MaxIdleConnsPerHost: parallelDownloads,
			DisableCompression:  true,
		}}
	}), nil
}

// resolverAt returns nil, which is the machine's resolver, for no server.
func resolverAt(server netip.AddrPort) *net.Resolver {
	if !server.IsValid() {
		return nil
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.String())
	}}
}

type registrySource struct {
	ref        reference.Reference
	auth       Auth
	registries func() oci.Registries
	// repository is connected with the first login that could see the image.
	repository *oci.Repository
}

func (r *registrySource) resolve(ctx context.Context) (v1.Hash, error) {
	repo, err := name.NewRepository(r.ref.Location)
	if err != nil {
		return v1.Hash{}, err
	}
	var logins []authn.AuthConfig
	for i, content := range r.auth.DockerConfigs {
		config, err := oci.ParseDockerConfig(content)
		if err != nil {
			return v1.Hash{}, fmt.Errorf("imagePullSecrets[%d]: %w", i, err)
		}
		logins = append(logins, config.Logins(repo)...)
	}
	var notFound error
	for _, login := range logins {
		switch digest, err := r.resolveAs(ctx, repo, login); {
		case status(err) == http.StatusNotFound: // Some registries answer so to a login that may not see the repository.
			notFound = err
		case !isRefusal(err):
			return digest, explainRegistry(repo, err)
		}
	}
	// A broken credential helper must not stand in the way of a public image.
	login, keychainErr := ownLogin(ctx, repo)
	digest, err := r.resolveAs(ctx, repo, login)
	if isRefusal(err) && notFound != nil {
		err = notFound
	}
	if isRefusal(err) && keychainErr != nil {
		return digest, fmt.Errorf("%w (reading your Docker credentials failed: %w)", explainRegistry(repo, err), keychainErr)
	}
	return digest, explainRegistry(repo, err)
}

func (r *registrySource) resolveAs(ctx context.Context, repo name.Repository, login authn.AuthConfig) (v1.Hash, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stallTimeout, errStalled)
	defer cancel()
	var err error
	if r.repository, err = r.registries().Connect(ctx, repo, login); err != nil {
		return v1.Hash{}, orStalled(ctx, err)
	}
	digest, err := r.repository.Resolve(ctx, cmp.Or(r.ref.Digest, r.ref.Tag))
	if err != nil || r.ref.Digest == "" {
		return digest, orStalled(ctx, err)
	}
	return v1.NewHash(r.ref.Digest) // The registry has no say in what a pin means.
}

func (r *registrySource) load(ctx context.Context, digest v1.Hash) (*content, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stallTimeout, errStalled)
	defer cancel()
	c, err := loadManifest(ctx, r.repository, digest)
	if err != nil {
		return nil, orStalled(ctx, err)
	}
	c.remote = true
	return c, nil
}

// ownLogin returns what docker login stored for the user, which is empty if there is nothing.
func ownLogin(ctx context.Context, repo name.Repository) (authn.AuthConfig, error) {
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, repo)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	login, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	return *login, nil
}

// status returns the HTTP status that caused err, or 0.
func status(err error) int {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return answer.StatusCode
	}
	return 0
}

func isRefusal(err error) bool {
	return status(err) == http.StatusUnauthorized || status(err) == http.StatusForbidden
}

func explainRegistry(repo name.Repository, err error) error {
	host := repo.RegistryStr()
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	var text string
	switch {
	case err == nil:
		return nil
	case unknownCA:
		text = fmt.Sprintf("the certificate of %s is signed by an unknown authority; pass that CA with --upstream-ca", host)
	case isRefusal(err):
		text = fmt.Sprintf("%s refused access (HTTP %d); check the name, then run \"docker login %s\" or set imagePullSecrets",
			host, status(err), host)
	case status(err) == http.StatusNotFound:
		text = fmt.Sprintf("not found in %s; check the repository and the tag or digest", host)
	case status(err) == http.StatusTooManyRequests:
		text = fmt.Sprintf("%s limits the rate of pulls (HTTP 429); wait, run \"docker login %s\" or set imagePullSecrets", host, host)
	case status(err) == 0 && errors.Is(err, http.ErrSchemeMismatch):
		text = fmt.Sprintf("%s speaks plain HTTP; if you trust the network, pass --insecure-registry %s", host, host)
	case isUnreachable(err):
		cause, _ := errors.AsType[*net.OpError](err)
		if lookup, ok := errors.AsType[*net.DNSError](err); ok {
			// Go's own text names the machine's DNS server even where --resolver was asked.
			text = fmt.Sprintf("cannot reach %s: lookup %s: %s; check the name, --resolver and --upstream-proxy", host, lookup.Name, lookup.Err)
			break
		}
		text = fmt.Sprintf("cannot reach %s: %v; check the name, the network and --upstream-proxy", host, cause)
	default:
		return err
	}
	return explained{text, err}
}

func isUnreachable(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && (failed.Op == "dial" || failed.Op == "proxyconnect")
}
