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

// writeSeal installs a pod's rules in the calling thread's namespace, in one transaction. They are one table of the
// inet family, so each rule that names no address holds for IPv4 and IPv6 alike. `nft list table inet sluice` shows them.
func writeSeal(addresses []netip.Addr, localhostPort uint16) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("open nftables, which the node's kernel must have: %w", err)
	}
	// Closing waits for the kernel's next grace period, which a starting pod need not.
	defer func() { go func() { _ = conn.CloseLasting() }() }()

	table := conn.CreateTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "sluice"})
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) func(...clause) {
		c := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority})
		return func(clauses ...clause) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: c, Exprs: slices.Concat(clauses...)})
		}
	}
	var (
		fromSandbox    = link(expr.MetaKeyIIFNAME, expr.CmpOpEq, outerLink)
		notFromSandbox = link(expr.MetaKeyIIFNAME, expr.CmpOpNeq, outerLink)
		tcp, udp       = meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP)
		ipv4           = meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV4)
		opening, reply = direction(0), direction(1)
		accept, drop   = clause{&expr.Verdict{Kind: expr.VerdictAccept}}, clause{&expr.Verdict{Kind: expr.VerdictDrop}}
		markInbound    = clause{
			&expr.Immediate{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, inboundMark)},
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
		}
	)

	// The namespace answers some packets by itself, and a forged source would send that answer, with a quotation, out.
	sources := chain("sources", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	inbound := chain("inbound", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle)
	for _, addr := range addresses {
		sources(fromSandbox, source(addr), accept)
		inbound(notFromSandbox, destination(addr), opening, markInbound)
	}
	sources(fromSandbox, drop)
	sources(destination(GatewayAddr), drop)

	// These are the redirects of a Pair.
	outbound := chain("outbound", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	outbound(fromSandbox, ipv4, tcp, destinationPort(dnsPort), clause{&expr.Redir{}})
	outbound(fromSandbox, ipv4, tcp, redirectTo(GatewayPort))
	outbound(fromSandbox, ipv4, udp, clause{&expr.Redir{}})

	input := chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	input(fromSandbox, destination(GatewayAddr), accept)
	input(fromSandbox, drop)

	forward := chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	forward(notFromSandbox, link(expr.MetaKeyOIFNAME, expr.CmpOpEq, outerLink), opening, accept)
	forward(fromSandbox, reply, accept)
	forward(fromSandbox, meta(expr.MetaKeyNFPROTO, unix.NFPROTO_IPV6), tcp, markInbound, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	forward(drop)

	localhost := chain("localhost", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	localhost(destination(netip.AddrFrom4([4]byte{127, 0, 0, 1})), tcp, redirectTo(localhostPort))

	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the rules, for which the node's kernel needs nftables with NAT: %w", err)
	}
	return nil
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
