package gateway

import (
	"slices"

	"github.com/sluice-dev/sluice/egress/dns"
)

// serveDirect serves the port that a direct rule opens. Only TLS is read, since only a server name can lead to a rule
// that sets a credential.
func (c *client) serveDirect(t *tape, kind opening, tcpHosts []string) {
	if kind == opensTLS {
		c.serveTLS(t)
		return
	}
	c.serveTCP(t, c.resolvesTo(tcpHosts))
}

// leadsTo reports whether dialling host is what the actor asked for. A direct rule is for any address, so a client may
// send a name that the resolver does not know, or places elsewhere.
func (c *client) leadsTo(host string) bool {
	addr := c.dst.Addr()
	if dns.IsSynthetic(addr) || host == addr.String() || c.s.uplink.abbreviates(host, c.s.names.hostAt(addr)) {
		return true
	}
	addrs, _ := c.s.uplink.lookup(c.ctx, host)
	return slices.Contains(addrs, addr)
}
