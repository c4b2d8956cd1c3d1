package gateway

import "net/netip"

// RefuseAddresses replaces the addresses of Sluice's own pods and Services. No later connection reaches one, on any
// port, whatever the policy and the allowed ranges.
func (g *Gateway) RefuseAddresses(addrs []netip.Addr) { g.guard.Refuse(addrs) }
