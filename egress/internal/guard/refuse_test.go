package guard

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOwnPodsAreRefusedUntilTheyAreReplaced(t *testing.T) {
	g := New([]netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, nil)
	pod := netip.MustParseAddrPort("10.1.2.3:443")
	g.Refuse([]netip.Addr{netip.MustParseAddr("::ffff:10.1.2.3")})
	assert.Equal(t, Own, g.Classify(pod).Class)
	g.Refuse(nil)
	assert.Equal(t, Public, g.Classify(pod).Class)
}
