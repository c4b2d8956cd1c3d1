package runsc

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACrowdedGroupYieldsForAMoment(t *testing.T) {
	group := &Group{Name: "sluice-test-" + rand.Text()}
	dir := cgroup(group.Name).cpuFile("")
	require.NoError(t, os.Mkdir(dir, 0o755), "run the tests as root")
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	file, idle := filepath.Join(dir, "cpu.idle"), "1"
	if _, err := os.Stat(file); err != nil {
		if file, idle = filepath.Join(dir, "cpu.shares"), leastWeight.v1; cgroupV2() {
			file, idle = filepath.Join(dir, "cpu.weight"), leastWeight.v2
		}
	}

	synctest.Test(t, func(t *testing.T) {
		idleAfter := func(pause time.Duration) bool {
			time.Sleep(pause)
			synctest.Wait()
			text, err := os.ReadFile(file)
			require.NoError(t, err, "enable the cpu controller of the root cgroup")
			return string(text) == idle+"\n"
		}
		for range yieldFrom - 1 {
			group.join(&Sandbox{})
		}
		group.Yield()
		assert.False(t, idleAfter(0), "a few sandboxes delay nothing")

		group.join(&Sandbox{})
		group.Yield()
		assert.True(t, idleAfter(yieldFor/2))
		group.Yield()
		assert.False(t, idleAfter(yieldFor/2), "the second does not prolong the first")
	})
}
