//go:build cri

package cri

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/registry"
)

var focus = flag.String("focus", "", "run only the cases of critest that match this regular expression")

// report is what matters here of Ginkgo's JSON report.
type report []struct {
	SpecReports []struct {
		LeafNodeType, LeafNodeText, State string
		Failure                           struct{ Message string }
	}
}

func TestCritestFailsOnlyWhereTheManualSays(t *testing.T) {
	require.Equal(t, 1, os.Getppid(), "this test needs namespaces of its own: run `make critest`")
	images := registry.Start(t, registry.Options{})
	pushImages(t, images)
	startWorker(t)
	startContainerd(t, images.URL)

	path := filepath.Join(t.ArtifactDir(), "critest.json")
	critest := exec.Command("critest", "-runtime-endpoint", "unix://"+containerdSocket, "-runtime-handler", "sluice",
		// These would load profiles into the machine's kernel, and gVisor applies none.
		"-ginkgo.skip", "AppArmor",
		"-ginkgo.focus", *focus, "-ginkgo.json-report", path)
	output, _ := critest.CombinedOutput() // Some cases are known to fail.
	text, err := os.ReadFile(path)
	require.NoError(t, err, "%s", output)
	var suites report
	require.NoError(t, json.Unmarshal(text, &suites))

	counts := map[string]int{}
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeType != "It" {
			continue
		}
		counts[spec.State]++
		name := strings.TrimSpace(strings.ReplaceAll(spec.LeafNodeText, "[Conformance]", ""))
		t.Logf("%-7s %s", spec.State, name)
		if spec.State != "skipped" {
			assert.Equal(t, slices.Contains(knownFailures, name), spec.State != "passed", "%s\n%s", name, spec.Failure.Message)
		}
	}
	t.Log(counts)
	assert.NotZero(t, counts["passed"], "%s", output)
}

// knownFailures are explained in docs/reference/runtimeclass.md.
var knownFailures = []string{
	"runtime should support HostNetwork is true",
	"runtime should support portforward in host network",
	"runtime should support HostIpc is true",
	"runtime should support NamespaceMode_POD",
	"runtime should support Privileged is true",
	"runtime should support adding capability",
	"should support safe sysctls",
	"should support unsafe sysctls",
	"runtime should support MaskedPaths",
	"runtime should support ReadonlyPaths",
	"should allow privilege escalation when false",
	"should support non-recursive readonly mounts",
	"mount with 'rshared' should support propagation from host to container and vice versa",
	"should terminate with exitCode 137 and reason OOMKilled",
	"public image with digest should be pulled and removed",
}
