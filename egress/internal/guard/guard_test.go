package guard

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func onMachine(g *Guard) *Guard {
	g.interfaces = func() ([]net.Addr, error) {
		return []net.Addr{&net.IPNet{IP: net.ParseIP("198.51.100.1"), Mask: net.CIDRMask(24, 32)}}, nil
	}
	return g
}

func expect(t *testing.T, g *Guard, port uint16, want Class, addrs string) {
	t.Helper()
	for addr := range strings.FieldsSeq(addrs) {
		assert.Equal(t, want, g.Classify(netip.AddrPortFrom(netip.MustParseAddr(addr), port)).Class, addr)
	}
}

func TestEverySpellingOfAnAddressHasItsClass(t *testing.T) {
	g := onMachine(New(nil, nil))
	expect(t, g, 80, Public, "198.51.100.2 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::198.51.100.2 2002:c633:6402::1")
	expect(t, g, 80, Private, `10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 240.0.0.1 fd12::1 ::ffff:10.0.0.1
		64:ff9b::10.0.0.1 64:ff9b:1::198.51.100.2 2002:a00:1:: 198.51.100.1 64:ff9b::198.51.100.1`)
	expect(t, g, 80, Refused, `127.0.0.1 127.9.9.9 ::1 0.0.0.0 0.1.2.3 :: 169.254.77.1 fe80::1%eth0 224.0.0.1 ff02::1 255.255.255.255
		169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254
		::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:a9fe:a9fe 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe:: 2002:7f00:1:: 2001::1`)
	assert.Equal(t, Refused, g.Classify(netip.AddrPort{}).Class)
}

func TestAnAllowedRangeOpensAllButOwnListeners(t *testing.T) {
	g := onMachine(New(
		[]netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.169.254/32"), netip.MustParsePrefix("0.0.0.0/8")},
		[]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:8000"), netip.MustParseAddrPort("[::]:9090")}))
	expect(t, g, 80, Public, "127.0.0.1 ::ffff:127.0.0.1 169.254.169.254")
	expect(t, g, 80, Refused, "::1 169.254.169.253")
	expect(t, g, 8000, Own, "127.0.0.1 ::ffff:127.0.0.1 0.0.0.0")
	expect(t, g, 8000, Public, "127.0.0.2")
	expect(t, g, 9090, Own, "127.0.0.2 ::1 198.51.100.1")
	expect(t, g, 9090, Public, "198.51.100.2")
}

func TestNothingIsPublicWhileTheMachinesAddressesAreUnknown(t *testing.T) {
	g := New(nil, nil)
	g.interfaces = func() ([]net.Addr, error) { return nil, assert.AnError }
	expect(t, g, 80, Private, "198.51.100.2")
}
