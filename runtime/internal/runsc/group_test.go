package runsc

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGroupThatWasLeftIdleGetsItsWeightBack(t *testing.T) {
	group := &Group{Name: "sluice-test-" + rand.Text()}
	dir := cgroup(group.Name).cpuFile("")
	require.NoError(t, os.Mkdir(dir, 0o755), "run the tests as root")
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir)) })
	file, idle, normal := filepath.Join(dir, "cpu.idle"), "1", "0"
	if _, err := os.Stat(file); err != nil {
		if file, idle, normal = filepath.Join(dir, "cpu.shares"), "2", normalWeight.v1; cgroupV2() {
			file, idle, normal = filepath.Join(dir, "cpu.weight"), "1", normalWeight.v2
		}
	}
	require.NoError(t, os.WriteFile(file, []byte(idle), 0), "enable the cpu controller of the root cgroup")

	group.join(&Sandbox{})
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, normal+"\n", string(text))
}
