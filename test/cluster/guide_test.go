//go:build cluster

package cluster

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice-dev/sluice/test/fixture/guide"
	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestTheClusterGuide(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	// The guide changes its reader's kubeconfig, so it gets a copy.
	config, err := clientcmd.LoadFromFile(kube.Kubeconfig)
	require.NoError(t, err)
	config.Contexts["my-cluster"] = config.Contexts[config.CurrentContext].DeepCopy()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, kubeconfig))

	g := guide.Open(t, "docs/guides/cluster.md", c.SluiceCommand().Path,
		append(os.Environ(), "KUBECONFIG="+kubeconfig, "AWS_ACCESS_KEY_ID=an-id", "AWS_SECRET_ACCESS_KEY=a-key"))
	g.Replace("my-team", c.Namespace)
	g.Replace("busybox:1.37", kube.Image)
	g.Replace("deploy/helm/sluice", kube.Chart())

	// The chart is installed and both namespaces exist, so these commands are checked and change nothing there.
	g.Instead("make image", func(command string) string { return command + " --dry-run --directory " + rig.Repository() })
	g.Instead("kubectl create namespace", func(command string) string { return command + " --dry-run=client" })
	inOwnNamespace := func(command string) string { return strings.ReplaceAll(command, kube.System, c.Namespace) }
	g.Instead("kubectl label namespace", inOwnNamespace)
	g.Instead("kubectl create secret", inOwnNamespace)
	g.Instead("helm install", func(command string) string { return strings.Replace(command, "install", "template", 1) })
	installation := g.RunTo("## Start workers")
	for _, want := range []string{
		`-name 'registry.example.com/sluice:0.1.0' .*-push=true`, `image: "?registry.example.com/sluice:0.1.0`,
		`--snapshot-store=s3://my-bucket/sluice\?region=eu-west-1`, `name: "?snapshot-store`, `--configure-containerd=true`,
	} {
		assert.Regexp(t, want, installation)
	}

	g.Instead("kubectl port-forward", func(command string) string {
		forward := exec.CommandContext(t.Context(), "kubectl", strings.Fields(command)[1:]...)
		forward.Env, forward.Stderr = g.Env, t.Output()
		output, err := forward.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, forward.Start())
		t.Cleanup(func() { _ = forward.Wait() })
		line, err := bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		require.Contains(t, line, "Forwarding from 127.0.0.1:8443")
		return ""
	})
	g.Run()
}
