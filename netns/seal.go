package netns

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// clause is a match or an action of a rule. Each uses register 1 and leaves nothing in it for the next.
type clause = []expr.Any

// The names in an outer namespace. `nft list table inet sluice` shows the rules.
const (
	sealTable    = "sluice"
	sourcesChain = "sources"
	replaysChain = "replays"
)

var (
	accept, drop = clause{&expr.Verdict{Kind: expr.VerdictAccept}}, clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	fromSandbox  = link(expr.MetaKeyIIFNAME, expr.CmpOpEq, outerLink)
	tcp, udp     = meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP)
	ipv4         = meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4)
)

// ruleset is one transaction on the seal's table. That is of the inet family, so each rule that names no address
// holds for IPv4 and IPv6 alike.
type ruleset struct {
	*nftables.Conn
	table *nftables.Table
}

// writeRules commits what write adds, in the calling thread's namespace.
func writeRules(write func(ruleset)) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("open nftables, which the kernel must have: %w", err)
	}
	// Closing waits for the kernel's next grace period, which a start need not.
	defer func() { go func() { _ = conn.CloseLasting() }() }()
	write(ruleset{conn, &nftables.Table{Family: nftables.TableFamilyINet, Name: sealTable}})
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the rules, for which the kernel needs nftables with NAT: %w", err)
	}
	return nil
}

// chain adds a chain, and returns the function that appends a rule to it.
func (r ruleset) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) func(...clause) {
	c := r.AddChain(&nftables.Chain{Table: r.table, Name: name, Type: kind, Hooknum: hook, Priority: priority})
	return func(clauses ...clause) {
		r.AddRule(&nftables.Rule{Table: r.table, Chain: c, Exprs: slices.Concat(clauses...)})
	}
}

// redirect sends TCP to the gateway and DNS, for any server, to the DNS listeners. Other UDP keeps its port, where
// nothing listens, so the kernel rejects it at once and QUIC clients fall back to TCP.
func (r ruleset) redirect() {
	outbound := r.chain("outbound", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	outbound(fromSandbox, ipv4, tcp, destinationPort(dnsPort), clause{&expr.Redir{}})
	outbound(fromSandbox, ipv4, tcp, redirectTo(GatewayPort))
	outbound(fromSandbox, ipv4, udp, clause{&expr.Redir{}})
}

// seal adds a pod's rules.
func (r ruleset) seal(addresses []netip.Addr, localhostPort uint16) {
	r.CreateTable(r.table)
	var (
		notFromSandbox = link(expr.MetaKeyIIFNAME, expr.CmpOpNeq, outerLink)
		opening, reply = direction(0), direction(1)
		markInbound    = clause{
			&expr.Immediate{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, inboundMark)},
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
		}
	)

	// The namespace answers some packets by itself, and a forged source would send that answer, with a quotation, out.
	sources := r.chain(sourcesChain, nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	inbound := r.chain("inbound", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle)
	for _, addr := range addresses {
		sources(fromSandbox, source(addr), accept)
		inbound(notFromSandbox, destination(addr), opening, markInbound)
	}
	sources(fromSandbox, drop)
	sources(destination(GatewayAddr), drop)

	r.redirect()

	input := r.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	input(fromSandbox, destination(GatewayAddr), accept)
	input(fromSandbox, drop)

	forward := r.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	forward(notFromSandbox, link(expr.MetaKeyOIFNAME, expr.CmpOpEq, outerLink), opening, accept)
	forward(fromSandbox, reply, accept)
	forward(fromSandbox, meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6), tcp, markInbound, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	forward(drop)

	localhost := r.chain("localhost", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	localhost(destination(netip.AddrFrom4([4]byte{127, 0, 0, 1})), tcp, redirectTo(localhostPort))
}

// passReplays lets what a Gate sends reach its listener, once for the life of the pod. The worker does this, and not
// the shim, since a pod outlives an upgrade.
func passReplays() error {
	return writeRules(func(r ruleset) {
		if _, err := r.ListChain(r.table, replaysChain); err == nil {
			return
		}
		replayed := equals(&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, binary.NativeEndian.AppendUint32(nil, replayMark)...)
		// A Gate also sees the SYNs that the seal dropped, such as those with a forged source. Their replay must not
		// start a tracked connection, to which the sandbox could then send replies.
		replays := r.chain(replaysChain, nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter)
		replays(replayed, destination(GatewayAddr), redirected(), accept)
		replays(replayed, drop)
		r.InsertRule(&nftables.Rule{
			Table: r.table, Chain: &nftables.Chain{Table: r.table, Name: sourcesChain},
			Exprs: slices.Concat(link(expr.MetaKeyIIFNAME, expr.CmpOpEq, "lo"), replayed, accept),
		})
	})
}

// redirected matches the packets of a connection whose destination was translated.
func redirected() clause {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	none := make([]byte, 4)
	return clause{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, destinationNAT), Xor: none},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: none},
	}
}

func equals(load expr.Any, value ...byte) clause {
	return clause{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func meta(key expr.MetaKey, value byte) clause {
	return equals(&expr.Meta{Key: key, Register: 1}, value)
}

func link(key expr.MetaKey, op expr.CmpOp, name string) clause {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return clause{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: padded}}
}

// direction matches packets of a tracked connection only, so neither direction matches an invalid packet.
func direction(which byte) clause {
	return equals(&expr.Ct{Key: expr.CtKeyDIRECTION, Register: 1}, which)
}

func source(addr netip.Addr) clause      { return address(addr, 12, 8) }
func destination(addr netip.Addr) clause { return address(addr, 16, 24) }

// address compares the field of the IP header that is at one offset in IPv4 and another in IPv6.
func address(addr netip.Addr, offset4, offset6 uint32) clause {
	family, offset := byte(unix.NFPROTO_IPV4), offset4
	if addr.Is6() {
		family, offset = unix.NFPROTO_IPV6, offset6
	}
	field := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(addr.BitLen() / 8)}
	return slices.Concat(meta(expr.MetaKeyNFPROTO, family), equals(field, addr.AsSlice()...))
}

func destinationPort(port uint16) clause {
	field := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
	return equals(field, binary.BigEndian.AppendUint16(nil, port)...)
}

func redirectTo(port uint16) clause {
	return clause{&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)}, &expr.Redir{RegisterProtoMin: 1}}
}
