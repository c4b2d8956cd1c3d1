package gateway

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/egress/internal/dns"
	"github.com/sluice-dev/sluice/egress/internal/hostname"
)

// isSynthetic reports whether addr stands for a name. An address that a rule gives is always the real one.
func (s *Session) isSynthetic(addr netip.Addr) bool {
	return dns.IsSynthetic(addr) && !slices.Contains(s.Policy().Hosts(), addr.String())
}

// standsFor returns the hosts that addr is, or is the synthetic address of.
func (s *Session) standsFor(addr netip.Addr, hosts []string) []string {
	synthetic := len(hosts) > 0 && s.isSynthetic(addr)
	return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool {
		if literal, ok := hostname.Addr(host); ok {
			return literal != addr
		}
		return !synthetic || !dns.StandsFor(addr, host)
	})
}

// dialledHost is the host of a connection that names none: the dialled address, or the name that it stands for.
func (s *Session) dialledHost(addr netip.Addr) string {
	if !s.isSynthetic(addr) {
		return addr.String()
	}
	host := s.names.hostAt(addr)
	if host == addr.String() {
		// The actor may hold the address from before this session.
		if named := s.standsFor(addr, s.Policy().Hosts()); len(named) == 1 {
			return named[0]
		}
	}
	return host
}

// hostAt is dialledHost, except that it also gives a real address the name that was looked up for it.
func (s *Session) hostAt(addr netip.Addr) string {
	if dns.IsSynthetic(addr) {
		return s.dialledHost(addr)
	}
	return s.names.hostAt(addr)
}

const maxRememberedAddresses = 1024

// nameBook remembers the last name that each address was given out for. It only suggests a name for a connection that
// carries none: the policy still decides that name, and the gateway dials it.
type nameBook struct {
	mu    sync.Mutex
	names map[netip.Addr]string
}

func (b *nameBook) note(name string, addrs []netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names == nil {
		b.names = map[netip.Addr]string{}
	}
	for _, addr := range addrs {
		b.names[addr] = name
	}
	for victim := range b.names {
		if len(b.names) <= maxRememberedAddresses {
			break
		}
		if b.names[victim] != name {
			delete(b.names, victim)
		}
	}
}

// hostAt returns the name that addr was given out for, or else addr itself.
func (b *nameBook) hostAt(addr netip.Addr) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if name, ok := b.names[addr]; ok {
		return name
	}
	return addr.String()
}
