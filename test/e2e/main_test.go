// Package e2e_test drives the sluice command as a user would, on real gVisor.
package e2e_test

import (
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// parallel returns a rig for a test that may run beside others.
func parallel(t *testing.T) *rig.Rig {
	t.Parallel()
	return rig.New(t)
}
