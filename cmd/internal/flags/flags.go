// Package flags holds the flags that sluice and sluice-cluster share.
package flags

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/process"
)

// Monitoring adds the flags for the log and the metrics.
func Monitoring(flags *pflag.FlagSet, config *process.Config) {
	flags.StringVar(&config.MetricsAddress, "metrics", "", "serve /metrics, /healthz and /readyz at this `ADDRESS`")
	flags.StringVar(&config.LogFormat, "log-format", "json", "json or text")
	flags.StringVar(&config.LogLevel, "log-level", "info", "debug, info, warn or error")
}

// Enrolment adds the flags by which a pod gets its certificate.
func Enrolment(flags *pflag.FlagSet, url, caFile, tokenFile *string) {
	flags.StringVar(url, "operator", "", "the operator's https `URL`")
	flags.StringVar(caFile, "operator-ca", "/etc/sluice/ca/ca.pem", "a `FILE` with the control plane's root")
	flags.StringVar(tokenFile, "token-file", "/var/run/sluice/token", "a `FILE` with the pod's ServiceAccount token")
}

// Egress is the flags that say how a gateway reaches origins.
type Egress struct {
	UpstreamProxy        string
	resolver, upstreamCA string
	allowCIDRs           []string
}

// Register adds the flags.
func (f *Egress) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.resolver, "resolver", "", "the DNS server, as `IP:PORT`, for allowed names and registries (default: the machine's)")
	flags.StringVar(&f.upstreamCA, "upstream-ca", "", "a PEM `FILE` of extra roots, for the gateway and the sandbox")
	flags.StringVar(&f.UpstreamProxy, "upstream-proxy", "", "the `URL` of a CONNECT proxy for all egress but the hosts in NO_PROXY")
	flags.StringSliceVar(&f.allowCIDRs, "allow-cidr", nil, "lift the address guard for a `CIDR`; it grants nothing (repeatable)")
}

// Config parses the flags.
func (f *Egress) Config() (config gateway.Config, err error) {
	if f.resolver != "" {
		if config.Resolver, err = netip.ParseAddrPort(f.resolver); err != nil {
			address, err := netip.ParseAddr(f.resolver)
			if err != nil {
				return config, fmt.Errorf("--resolver %q is not IP:PORT, such as 10.0.0.2:53", f.resolver)
			}
			config.Resolver = netip.AddrPortFrom(address, 53)
		}
	}
	for _, text := range f.allowCIDRs {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return config, fmt.Errorf("--allow-cidr %q is not a range such as 10.0.0.0/8 or 127.0.0.1/32", text)
		}
		config.AllowCIDRs = append(config.AllowCIDRs, prefix.Masked())
	}
	if f.UpstreamProxy != "" {
		// The URL may hold a password, so it is never echoed.
		config.UpstreamProxy, err = url.Parse(f.UpstreamProxy)
		if err != nil || config.UpstreamProxy.Host == "" || !strings.HasPrefix(config.UpstreamProxy.Scheme, "http") {
			return config, errors.New("--upstream-proxy is not an http or https URL, such as http://proxy.example.com:3128")
		}
		config.NoProxy = cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))
	}
	if f.upstreamCA != "" {
		if config.UpstreamCA, err = os.ReadFile(f.upstreamCA); err == nil {
			_, err = trust.ParseUpstreamCA(config.UpstreamCA)
		}
		if err != nil {
			return config, fmt.Errorf("--upstream-ca %s: %w", f.upstreamCA, err)
		}
	}
	return config, nil
}
