package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/dns"
	"github.com/sluice-dev/sluice/egress/internal/hostname"
	"github.com/sluice-dev/sluice/egress/policy"
)

// answerLookup decides a DNS query. Only an A query is resolved: the sandbox has no IPv6, and other types could carry
// data in, or keys that would hide a ClientHello's name.
func (s *Session) answerLookup(ctx context.Context, q dns.Question) ([]netip.Addr, error) {
	g := s.grants.Load()
	d := policy.Decision{Cause: audit.Malformed, Detail: "the query is not for a host name"}
	if name, err := hostname.Parse(q.Name); err == nil {
		if _, literal := hostname.Addr(name); !literal {
			d = g.lookup(name, s.g.now())
		}
	}
	r := g.recordOf(policy.Target{Protocol: audit.DNS, Host: q.Name}, d)
	r.QueryType = q.Type
	defer func() { s.audit.record(r) }()
	if !d.Allowed {
		return nil, dns.ErrNotFound
	}
	s.traffic.Add(uint64(len(q.Name)))
	if q.Type != "A" {
		return nil, nil
	}

	var addrs []netip.Addr
	if d.Hop == nil && !s.g.proxy.carries(q.Name, httpsPort) {
		found, err := s.uplink.lookup(ctx, q.Name)
		if err != nil {
			r.Cause, r.Detail = audit.DNSFailure, fmt.Sprintf("the DNS lookup of %s failed: %v", q.Name, err)
			return nil, err
		}
		r.Address = found[0].String()
		// A tcp rule, and learning one, need the address to say which name was meant.
		if !d.Opaque && !g.learn {
			addrs = slices.DeleteFunc(found, func(addr netip.Addr) bool { return !s.g.servable(addr, d.PublicOnly) })
		}
	}
	if len(addrs) == 0 {
		addrs = []netip.Addr{dns.Synthetic(q.Name)}
	}
	s.names.note(q.Name, addrs)
	return addrs, nil
}

// servable reports whether the actor may be told addr, and a connection to it would leave the sandbox.
func (g *Gateway) servable(addr netip.Addr, publicOnly bool) bool {
	_, refusal := g.screen(policy.Target{}, []netip.Addr{addr}, publicOnly)
	return refusal == nil && addr.Is4() && addr.IsGlobalUnicast() && !dns.IsSynthetic(addr)
}

func (s *Session) refusedLookup(q dns.Question, why error) {
	cause := audit.Malformed
	if errors.Is(why, dns.ErrOverLimit) {
		cause = audit.LimitExceeded
	}
	s.audit.record(audit.Record{
		Protocol: audit.DNS, Host: q.Name, QueryType: q.Type, Cause: cause, Detail: why.Error(), PolicyVersion: s.Policy().Version(),
	})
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
