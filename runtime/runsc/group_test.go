package runsc

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACrowdedGroupYieldsForAMoment(t *testing.T) {
	group := &Group{Name: "sluice-test-" + rand.Text()}
	file, least, normal := filepath.Join(cgroupRoot, "cpu", group.Name, "cpu.shares"), leastWeight.v1, normalWeight.v1
	if cgroupV2() {
		file, least, normal = filepath.Join(cgroupRoot, group.Name, "cpu.weight"), leastWeight.v2, normalWeight.v2
	}
	require.NoError(t, os.Mkdir(filepath.Dir(file), 0o755), "run the tests as root")
	t.Cleanup(func() { assert.NoError(t, os.Remove(filepath.Dir(file))) })

	synctest.Test(t, func(t *testing.T) {
		weightAfter := func(pause time.Duration) string {
			time.Sleep(pause)
			synctest.Wait()
			text, err := os.ReadFile(file)
			require.NoError(t, err, "enable the cpu controller of the root cgroup")
			return strings.TrimSpace(string(text))
		}
		for range yieldFrom - 1 {
			group.join(&Sandbox{})
		}
		group.Yield()
		assert.Equal(t, normal, weightAfter(0), "a few sandboxes delay nothing")

		group.join(&Sandbox{})
		group.Yield()
		assert.Equal(t, least, weightAfter(yieldFor/2))
		group.Yield()
		assert.Equal(t, normal, weightAfter(yieldFor/2), "the second does not prolong the first")
	})
}
