package dns

import (
	"crypto/sha256"
	"net/netip"
)

// syntheticRange is reserved, so it shadows no real host, and wide enough that names rarely collide.
var syntheticRange = netip.MustParsePrefix("240.0.0.0/5")

// Synthetic returns the address that stands for a lower-case name. Snapshots hold these addresses, so the function
// must never change.
func Synthetic(name string) netip.Addr {
	sum := sha256.Sum256([]byte(name))
	return netip.AddrFrom4([4]byte{240 | sum[0]&7, sum[1], sum[2], sum[3]})
}

// IsSynthetic reports whether addr is in the range of Synthetic.
func IsSynthetic(addr netip.Addr) bool {
	return syntheticRange.Contains(addr)
}
