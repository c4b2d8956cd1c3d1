package roots

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/failure"
)

func installation(replacing trust.RootID) Status {
	return Status{
		Gateway: []trust.Root{
			{ID: "g0", State: trust.Retired}, {ID: "g1", State: trust.Previous}, {ID: "g2", State: trust.Previous}, {ID: "g3", State: trust.Current},
		},
		Control:   []trust.Root{{ID: "c0", State: trust.Previous}, {ID: "c1", State: trust.Current}},
		Replacing: replacing,
	}
}

func exitCode(err error) int {
	if err == nil {
		return 0
	}
	return failure.From(err).ExitCode()
}

func TestARotationFinishesTheOneUnderWayAndBeginsNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		status Status
		kind   Kind
		pause  bool
		want   trust.RootID
		code   int
	}{
		"gateway":             {status: installation(""), kind: Gateway, want: "g3"},
		"control, paused":     {status: installation(""), kind: Control, pause: true, want: "c1"},
		"under way":           {status: installation("c0"), kind: Control, want: "c0"},
		"another under way":   {status: installation("c0"), kind: Gateway, code: 4},
		"gateway, paused":     {status: installation(""), kind: Gateway, pause: true, code: 1},
		"no root of the kind": {kind: Control, code: 1},
	} {
		got, err := c.status.toReplace(c.kind, c.pause)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.code, exitCode(err), name)
	}
}

func TestOnlyReplacedGatewayRootsAreRetired(t *testing.T) {
	for name, c := range map[string]struct {
		replacing trust.RootID
		named     []string
		want      []trust.RootID
		code      int
	}{
		"all":               {want: []trust.RootID{"g1", "g2"}},
		"named":             {named: []string{"g2", "g0"}, want: []trust.RootID{"g2"}},
		"the current one":   {named: []string{"g1", "g3"}, code: 1},
		"a control root":    {named: []string{"c0"}, code: 3},
		"during a rotation": {replacing: "g2", code: 4},
	} {
		got, err := installation(c.replacing).toRetire(c.named)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.code, exitCode(err), name)
	}
}
