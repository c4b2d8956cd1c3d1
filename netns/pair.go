package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Every pair has the same addresses, so that any snapshot restores into any pair.
var (
	// GatewayAddr is the outer end: the sandbox's router and name server.
	GatewayAddr = netip.AddrFrom4([4]byte{169, 254, 77, 1})
	// SandboxAddr is the inner end.
	SandboxAddr = netip.AddrFrom4([4]byte{169, 254, 77, 2})

	gatewayMAC = net.HardwareAddr{0x02, 0x51, 0, 0, 0, 1}
	sandboxMAC = net.HardwareAddr{0x02, 0x51, 0, 0, 0, 2}
)

const (
	innerLink  = "eth0"
	outerLink  = "sluice0"
	prefixBits = 30

	innerPin = "inner.netns"
	outerPin = "outer.netns"
)

// Pair is one sandbox's sealed network. Until OpenEgress, whatever the sandbox sends is refused.
type Pair struct {
	Inner *Namespace
	Outer *Namespace

	dials chan struct{}
}

// NewPair builds a pair and pins its namespaces in dir.
func NewPair(dir string) (_ *Pair, err error) {
	p := &Pair{dials: make(chan struct{}, maxDials)}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("build the sealed network: %w", err), p.Close())
		}
	}()
	if p.Outer, err = Create(filepath.Join(dir, outerPin)); err != nil {
		return nil, err
	}
	if p.Inner, err = Create(filepath.Join(dir, innerPin)); err != nil {
		return nil, err
	}
	if err := p.Outer.Do(p.buildOuter); err != nil {
		return nil, err
	}
	if err := p.Inner.Do(buildInner); err != nil {
		return nil, err
	}
	if err := p.Outer.Do(awaitCarrier); err != nil {
		return nil, err
	}
	return p, nil
}

// OpenPair opens the pair that NewPair pinned in dir, perhaps in another process.
func OpenPair(dir string) (_ *Pair, err error) {
	p := &Pair{dials: make(chan struct{}, maxDials)}
	if p.Outer, err = Open(filepath.Join(dir, outerPin)); err != nil {
		return nil, err
	}
	if p.Inner, err = Open(filepath.Join(dir, innerPin)); err != nil {
		return nil, errors.Join(err, p.Outer.Close())
	}
	return p, nil
}

// Close drops both namespaces, and with them the veth and the rules, which is much quicker than deleting those.
// It can be repeated.
func (p *Pair) Close() error {
	var errs []error
	for _, ns := range []*Namespace{p.Inner, p.Outer} {
		if ns != nil {
			errs = append(errs, ns.Close(), Unpin(ns.Path()))
		}
	}
	return errors.Join(errs...)
}

func (p *Pair) buildOuter() error {
	// Without this, only the first few datagrams to a closed port would be rejected at once.
	tune("ipv4/icmp_ratelimit", "0")
	tune("ipv6/conf/default/disable_ipv6", "1")
	if err := writeRules(func(r ruleset) {
		r.CreateTable(r.table)
		r.redirect()
	}); err != nil {
		return err
	}

	nl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer nl.Close()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = outerLink, gatewayMAC
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr = innerLink, sandboxMAC
	veth.PeerNamespace = netlink.NsFd(p.Inner.file.Fd())
	if err := nl.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth: %w", err)
	}
	return raise(nl, veth, GatewayAddr, SandboxAddr, sandboxMAC)
}

func buildInner() error {
	tune("ipv6/conf/"+innerLink+"/disable_ipv6", "1")

	nl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer nl.Close()
	if err := nl.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	link, err := nl.LinkByName(innerLink)
	if err != nil {
		return fmt.Errorf("find %s: %w", innerLink, err)
	}
	if err := raise(nl, link, SandboxAddr, GatewayAddr, gatewayMAC); err != nil {
		return err
	}
	if err := nl.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: GatewayAddr.AsSlice()}); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}

// raise brings up one end of the veth. Its neighbour is permanent, so no first packet waits for ARP.
func raise(nl *netlink.Handle, link netlink.Link, own, peer netip.Addr, peerMAC net.HardwareAddr) error {
	name := link.Attrs().Name
	address := &netlink.Addr{IPNet: &net.IPNet{IP: own.AsSlice(), Mask: net.CIDRMask(prefixBits, own.BitLen())}}
	if err := nl.AddrAdd(link, address); err != nil {
		return fmt.Errorf("address %s: %w", name, err)
	}
	if err := nl.LinkSetUp(link); err != nil {
		return fmt.Errorf("raise %s: %w", name, err)
	}
	neighbour := &netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(), HardwareAddr: peerMAC,
	}
	if err := nl.NeighSet(neighbour); err != nil {
		return fmt.Errorf("add the neighbour of %s: %w", name, err)
	}
	return nil
}

// awaitCarrier has the outer end ready to send, once both ends are up. The end that was raised first drops packets
// until a kernel worker has noticed its carrier, and a recent kernel does that work at once when asked for the link.
func awaitCarrier() error {
	if _, err := netlink.LinkByName(outerLink); err != nil {
		return fmt.Errorf("find %s: %w", outerLink, err)
	}
	return nil
}

// tune sets a sysctl of the calling thread's namespace where it can. The seal depends on none of them, and a kernel
// without IPv6 or a container with a read-only /proc/sys refuses.
func tune(name, value string) {
	_ = os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}
