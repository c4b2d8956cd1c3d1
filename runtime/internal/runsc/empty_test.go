package runsc

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDirectRestoreIsForTheBuildThatIsShipped(t *testing.T) {
	versions, err := os.ReadFile("../../../hack/versions.sh")
	require.NoError(t, err)
	require.Contains(t, string(versions), "GVISOR_VERSION="+strings.TrimPrefix(pinnedVersion, "sluice-")+"\n",
		"check networkArgs and load against the new gVisor, then change pinnedVersion")
}
