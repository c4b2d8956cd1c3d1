package dns

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	wire "github.com/miekg/dns"
)

// Record is one answer. A Server sets its owner's name and its lifetime.
type Record = wire.RR

// maxAddresses keeps a reply within the 512 bytes that every client takes over UDP.
const maxAddresses = 12

// AddressRecords returns the A records of the first few of some IPv4 addresses.
func AddressRecords(addrs []netip.Addr) []Record {
	var records []Record
	for _, addr := range addrs[:min(len(addrs), maxAddresses)] {
		records = append(records, &wire.A{Hdr: wire.RR_Header{Rrtype: wire.TypeA}, A: addr.AsSlice()})
	}
	return records
}

// resolvConf lists the machine's name servers.
const resolvConf = "/etc/resolv.conf"

// Records returns the records of one type, such as SRV, which may be none. It follows aliases as far as the upstream
// resolver has, and leaves out whatever else that sent, such as the addresses of targets.
func (r Resolver) Records(ctx context.Context, name, recordType string) ([]Record, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	qtype, ok := wire.StringToType[recordType]
	if !ok {
		return nil, fmt.Errorf("%s is no record type", recordType)
	}
	if !r.Server.IsValid() {
		// The standard library looks up few types, and joins the strings of a TXT record.
		servers := serversIn(resolvConf)
		r = Resolver{Server: servers[0], Fallbacks: servers[1:]}
	}
	return r.query(ctx, name, qtype)
}

// serversIn returns at least one server. Like C libraries, it takes three at most, and loopback if it finds none.
func serversIn(path string) []netip.AddrPort {
	const port, most = 53, 3
	var servers []netip.AddrPort
	if config, err := wire.ClientConfigFromFile(path); err == nil {
		for _, server := range config.Servers {
			if addr, err := netip.ParseAddr(server); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr, port))
			}
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)}
	}
	return slices.Clip(servers[:min(len(servers), most)])
}
