package link

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestHostsNameAnActorAndPerhapsAPort(t *testing.T) {
	for host, want := range map[string]string{
		"a1.team.example.com": "team a1 0", "3000-A-1.team.ports.example.com.": "team a-1 3000",
		"3000-a1.ports.example.com": "ports 3000-a1 0", "1-2-a.ports.ports.example.com": "ports 2-a 1",
		"a1.team.ports.example.com": "", "0-a.team.ports.example.com": "", "080-a.team.ports.example.com": "", "65536-a.team.ports.example.com": "",
		"-a.team.ports.example.com": "", "80-.team.ports.example.com": "", "80-a.team.other.example.com": "", "a1.example.com": "", "a1.team": "",
	} {
		var got string
		if site, ok := ParseHost(host, "example.com"); ok {
			got = fmt.Sprint(site.Actor.Namespace, " ", site.Actor.Name, " ", site.Port)
		}
		assert.Equal(t, want, got, host)
	}
}

func TestATokenOpensOnePortOfOneActorUntilItExpires(t *testing.T) {
	key, now := KeyFrom(nil), time.Unix(1000, 0)
	token := key.token("uid", 80, 1001)
	verify := func(_ time.Time, err error) error { return err }
	require.NoError(t, verify(key.Verify(token, "uid", 80, now)))
	assert.ErrorIs(t, verify(key.Verify(token, "uid", 80, now.Add(time.Second))), ErrExpired)
	for i, err := range []error{
		verify(key.Verify(token, "uid", 81, now)), verify(key.Verify(token, "other", 80, now)), verify(KeyFrom(nil).Verify(token, "uid", 80, now)),
		verify(key.Verify("9"+token, "uid", 80, now)), verify(key.Verify("", "uid", 80, now)),
		verify(Key{}.Verify(Key{}.token("uid", 80, 1001), "uid", 80, now)), verify(key.Verify(key.token("", 80, 1001), "", 80, now)),
	} {
		assert.ErrorIs(t, err, ErrInvalid, i)
	}

	long := &v1alpha1.Actor{}
	long.Name = strings.Repeat("a", 60)
	_, err := Signer{Key: key}.Sign(long, 3000, now)
	assert.ErrorContains(t, err, "too long")
}
