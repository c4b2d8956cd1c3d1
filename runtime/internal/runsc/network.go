package runsc

import (
	"net"
	"net/netip"

	"github.com/sluice-dev/sluice/netns"
)

// networkArgs is the argument of gVisor's SetNetworkArgs, as far as a sealed network needs it.
type networkArgs struct {
	LoopbackLinks []loopbackLink
	FDBasedLinks  []packetLink
	IsRestore     bool
}

type loopbackLink struct {
	Name      string
	Addresses []linkAddress
	Routes    []route
}

type packetLink struct {
	Name              string
	MTU               int
	Multicast         bool
	Addresses         []linkAddress
	Routes            []route
	GSOMaxSize        uint32
	RXChecksumOffload bool
	LinkAddress       net.HardwareAddr
	QDisc             int
	Neighbors         []neighbour
	NumChannels       int
}

// fifoQDisc is runsc's default queueing discipline.
const fifoQDisc = 1

type linkAddress struct {
	Address   net.IP
	PrefixLen int
}

type route struct {
	Destination net.IPNet
	Gateway     net.IP
}

type neighbour struct {
	IP           net.IP
	HardwareAddr net.HardwareAddr
}

func addressOf(p netip.Prefix) linkAddress { return linkAddress{p.Addr().AsSlice(), p.Bits()} }

func routeTo(p netip.Prefix, via netip.Addr) route {
	return route{net.IPNet{IP: p.Masked().Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}, via.AsSlice()}
}

// networkArgsOf describes a link as runsc would with its default flags.
func networkArgsOf(link *netns.Link) networkArgs {
	loopback := loopbackLink{Name: "lo"}
	for _, address := range link.Loopback {
		loopback.Addresses = append(loopback.Addresses, addressOf(address))
		loopback.Routes = append(loopback.Routes, routeTo(address, netip.Addr{}))
	}
	return networkArgs{IsRestore: true, LoopbackLinks: []loopbackLink{loopback}, FDBasedLinks: []packetLink{{
		Name: link.Name, MTU: link.MTU, Multicast: true, LinkAddress: link.MAC, GSOMaxSize: link.GSOMaxSize,
		RXChecksumOffload: true, QDisc: fifoQDisc, NumChannels: 1,
		Addresses: []linkAddress{addressOf(link.Address)},
		Routes: []route{
			routeTo(netip.PrefixFrom(netip.IPv4Unspecified(), 0), netns.GatewayAddr), routeTo(link.Address, netip.Addr{}),
		},
		Neighbors: []neighbour{{netns.GatewayAddr.AsSlice(), link.GatewayMAC}},
	}}}
}
