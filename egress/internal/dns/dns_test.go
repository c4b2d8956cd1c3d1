package dns

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	wire "github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/sluice-dev/sluice/test/fixture/resolver"
)

func TestSyntheticAddressesNeverChange(t *testing.T) {
	// The SHA-256 of "abc" starts ba 78 16 bf 8f 01 cf ea (FIPS 180-2).
	assert.Equal(t, "28.120.22.191", Synthetic("abc", "abc", "other").String())
	assert.Equal(t, "29.1.207.234", Synthetic("abc", "28.120.22.191").String())
	for _, addr := range []string{"28.120.22.191", "29.1.207.234", "242.120.22.191"} {
		assert.True(t, StandsFor(netip.MustParseAddr(addr), "abc"), addr)
		assert.False(t, StandsFor(netip.MustParseAddr(addr), "abd"), addr)
	}
	assert.False(t, IsSynthetic(netip.MustParseAddr("255.255.255.255")))
}

func TestTheMachinesServersAreThoseOfItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	assert.Equal(t, "[127.0.0.1:53]", fmt.Sprint(serversIn(path)))
	text := "search example.test\nnameserver 192.0.2.1\nnameserver bad\nnameserver fe80::1%eth0\nnameserver 192.0.2.3\nnameserver 192.0.2.4\n"
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	assert.Equal(t, "[192.0.2.1:53 [fe80::1%eth0]:53 192.0.2.3:53]", fmt.Sprint(serversIn(path)))
}

func TestLookupPutsIPv4FirstAndTellsFailuresApart(t *testing.T) {
	upstream := resolver.Start(t)
	upstream.Set("both.test", "2001:db8::1", "192.0.2.1")
	upstream.Set("six.test", "2001:db8::1")
	upstream.Fail("broken.test")
	r := Resolver{Server: upstream.Addr}
	for name, first := range map[string]string{"both.test": "192.0.2.1", "six.test": "2001:db8::1"} {
		addrs, err := r.Lookup(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, first, addrs[0].String())
	}
	_, err := r.Lookup(t.Context(), "localhost")
	require.ErrorIs(t, err, ErrNotFound, "a given resolver replaces the hosts file too")
	_, err = r.Lookup(t.Context(), "broken.test")
	require.ErrorContains(t, err, "SERVFAIL")
}

// FuzzQuery checks that every packet is reported once, and gets at most a small reply to itself.
func FuzzQuery(f *testing.F) {
	query := func() *wire.Msg { return new(wire.Msg).SetQuestion("api.test.", wire.TypeA) }
	for _, msg := range []*wire.Msg{query(), query().SetEdns0(4096, true), new(wire.Msg), new(wire.Msg).SetReply(query()), new(wire.Msg).SetUpdate("test.")} {
		packet, err := msg.Pack()
		require.NoError(f, err)
		f.Add(packet)
		f.Add(packet[:len(packet)-3])
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		reports := 0
		s := &Server{
			Limiter: rate.NewLimiter(rate.Inf, 0),
			Refused: func(Question, error) { reports++ },
			Answer: func(context.Context, Question) ([]Record, error) {
				reports++
				return AddressRecords(slices.Repeat([]netip.Addr{Synthetic("a")}, 100)), nil
			},
		}
		query, reply := s.admit(packet)
		if query != nil {
			reply = s.answer(t.Context(), query, wire.MinMsgSize)
		}
		require.Equal(t, 1, reports)
		if reply != nil {
			require.Equal(t, packet[:2], reply[:2])
			require.LessOrEqual(t, len(reply), wire.MinMsgSize)
		}
	})
}
