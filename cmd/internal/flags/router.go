package flags

import (
	"errors"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
)

// RouterTLS registers the flags for a router's certificate.
func RouterTLS(flags *pflag.FlagSet, certFile, keyFile *string) {
	flags.StringVar(certFile, "tls-cert", "", "a `FILE` with the router's certificate, for the names of actors and their ports")
	flags.StringVar(keyFile, "tls-key", "", "a `FILE` with its key")
}

// TrustedProxies registers the flag for the proxies in front of a router.
func TrustedProxies(flags *pflag.FlagSet, trusted *[]netip.Prefix) {
	flags.Func("trusted-proxy", "keep the X-Forwarded-* headers of a proxy at this address or `CIDR` (repeatable)", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
			if address, notAddress := netip.ParseAddr(strings.TrimSpace(text)); notAddress == nil {
				prefix = netip.PrefixFrom(address, address.BitLen())
			} else if err != nil {
				return errors.New("write an address or a range, such as 10.0.0.0/8")
			}
			*trusted = append(*trusted, prefix)
		}
		return nil
	})
}
