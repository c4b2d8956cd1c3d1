package policy

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
)

// The two rules in this file take a workload to its model. Only a control plane makes them: no origin that a user can
// write stands for either.

// DirectPort is the one port that a direct rule opens.
const DirectPort = 443

// directOrigin is the origin of a direct rule, which ParseOrigin refuses.
var directOrigin = Origin{scheme: audit.TCP, reach: anyHost, port: DirectPort}

// Hop makes a rule the way to a model gateway. Its origin is an exact http one, which may carry a credential, and is
// never reached through the upstream proxy.
type Hop struct {
	// Address is dialled in place of the origin's name, unless it is zero.
	Address netip.AddrPort `json:"address,omitzero"`
	// Own lets Address be one of Sluice's own listeners or Services. What else the address guard refuses stays refused.
	Own bool `json:"own,omitempty"`
}

func compareHops(a, b *Hop) int {
	switch {
	case a == nil || b == nil:
		return trueFirst(a != nil, b != nil)
	case a.Own != b.Own:
		return trueFirst(a.Own, b.Own)
	}
	return a.Address.Compare(b.Address)
}

func compileHop(bad *faults, origin Origin, in *Hop) *Hop {
	if in == nil {
		return nil
	}
	if origin.scheme != audit.HTTP || origin.reach != oneHost {
		bad.add("origin", errors.New("the hop to a model gateway needs an exact http origin"))
	}
	if in.Own && !in.Address.IsValid() {
		bad.add("hop", errors.New("the hop to Sluice's own model gateway needs its address"))
	}
	return new(*in)
}

// originOf returns the origin of a rule of any form.
func originOf(in Rule) (Origin, error) {
	switch {
	case !in.Direct:
		return ParseOrigin(in.Origin)
	case in.Origin != "" && in.Origin != directOrigin.String():
		return directOrigin, errors.New("a direct rule has no origin of its own")
	}
	return directOrigin, nil
}

// direct returns the live direct rule, or nil.
func (p *Policy) direct(now time.Time) *rule {
	rules := p.byOrigin[directOrigin]
	if i := slices.IndexFunc(rules, func(r *rule) bool { return r.liveAt(now) }); i >= 0 {
		return rules[i]
	}
	return nil
}

// AllowsDirect reports whether a direct rule opens port.
func (p *Policy) AllowsDirect(port uint16, now time.Time) bool {
	return port == DirectPort && p.direct(now) != nil
}

// Ports returns the TCP ports that the rules grant, expired or not, sorted. all is true if one of them grants every port.
func (p *Policy) Ports() (ports []uint16, all bool) {
	for _, r := range p.rules {
		if r.origin == everything {
			return nil, true
		}
		ports = append(ports, r.origin.port)
	}
	slices.Sort(ports)
	return slices.Compact(ports), false
}
