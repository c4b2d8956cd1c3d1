//go:build cluster

package cluster

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// started runs a command until the test ends, and returns its first line and the rest of its output.
func started(t *testing.T, command *exec.Cmd) (first string, rest io.Reader) {
	t.Helper()
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	command.Stderr = t.Output()
	require.NoError(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	output := bufio.NewReader(stdout)
	first, err = output.ReadString('\n')
	require.NoError(t, err)
	return first, output
}

func TestPoolActorIsAComputerToWorkIn(t *testing.T) {
	p := newPool(t, 2, 0)
	p.grant("https://other.test")
	p.template()
	p.Kubectl("patch", "sandboxtemplate/app", "--type=json", `--patch=[
		{"op": "add", "path": "/spec/ports", "value": [3000]}, {"op": "add", "path": "/spec/containers/0/user", "value": 1000}]`)
	poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionReady, v1alpha1.ReasonReady)
	worker := p.create("a")
	editor, viewer := newCLIUser(t, p.Cluster, "editor", "sluice-edit"), newCLIUser(t, p.Cluster, "viewer", "sluice-view")
	const untilGo = "until test -e /dev/shm/go; do sleep 0.1; done"
	build := strings.TrimSpace(editor.must("exec", "-d", "a", "--", "sh", "-c", "id -u; "+untilGo+"; echo built; exit 7"))
	for _, port := range []string{"3000", "4000"} {
		editor.must("exec", "-d", "a", "--", "/workload", "-address", "127.0.0.1", "-port", port)
	}
	link, err := url.Parse(strings.TrimSpace(editor.must("url", "a", "4000")))
	require.NoError(t, err)

	p.run("ProcessesOutliveTheirWorkerAndTheOperator", func(t *testing.T, p *pool) {
		attached := editor.command("", "exec", "a", "--", "sh", "-c", "echo begun; "+untilGo+"; seq 3; exit 9")
		_, rest := started(t, attached)
		kube.Delete[corev1.Pod](p.In(kube.System), worker)
		require.NotEqual(t, worker, p.awaitActivation("a", 2).Status.Worker)
		p.In(kube.System).Kubectl("delete", "pod", leaderPod(p.Cluster).Name)
		p.AwaitSystem()
		p.Sluice("exec", "a", "--", "touch", "/dev/shm/go")
		output, err := io.ReadAll(rest)
		require.NoError(t, err)
		assert.Equal(t, "1\n2\n3\n", string(output))
		assert.EqualError(t, attached.Wait(), "exit status 9")
		result := p.Try(editor.command("", "attach", "a", build))
		assert.Equal(t, "1000\nbuilt\n", result.Stdout, result.Stderr)
		assert.Equal(t, 7, result.Code)
	})

	p.run("PortsOnLocalhostAreReached", func(t *testing.T, p *pool) {
		status := func(label, query, token string) int {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+poolRouter+"/?"+query, nil)
			require.NoError(t, err)
			req.Host = label + "." + p.Namespace + ".ports.sluice.localhost"
			status, _ := p.send(req, token)
			return status
		}
		assert.Equal(t, "https://4000-a."+p.Namespace+".ports.sluice.localhost", link.Scheme+"://"+link.Hostname())
		assert.Equal(t, http.StatusOK, status("4000-a", link.RawQuery, ""))
		assert.Equal(t, http.StatusOK, status("3000-a", "", p.token))
		assert.Equal(t, http.StatusUnauthorized, status("3000-a", "", ""))
		assert.Equal(t, http.StatusForbidden, status("3000-a", link.RawQuery, ""))
		assert.Equal(t, http.StatusForbidden, status("4000-a", "", p.token))

		line, _ := started(t, editor.command("", "port-forward", "a", ":4000"))
		forwarded, body := kube.Fetch("http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line))
		assert.Equal(t, http.StatusOK, forwarded, body)
	})

	p.run("LargeFilesAreCopied", func(t *testing.T, p *pool) {
		in, out, content := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out"), strings.Repeat("0123456789", 2<<20)
		require.NoError(t, os.WriteFile(in, []byte(content), 0o600))
		p.Must(editor.command("", "cp", in, "a:/file"))
		assert.Equal(t, "1000\n", p.Sluice("exec", "a", "--", "stat", "-c", "%u", "/file"))
		p.Must(editor.command("", "cp", "a:/file", out))
		copied, err := os.ReadFile(out)
		require.NoError(t, err)
		assert.True(t, string(copied) == content)
	})

	for _, command := range []string{"ps a", "kill a " + build, "cp a:/file -", "url a 4000"} {
		viewer.forbidden("", command)
	}
	log, requester := viewer.must("egress", "a"), ".* by system:serviceaccount:"+p.Namespace+":editor "
	for _, call := range []string{"exec" + requester + ".*/workload", "attach" + requester, "cp" + requester + ".*/file", "port-forward" + requester} {
		assert.Regexp(t, "allowed +"+strings.TrimSpace(call), log)
	}
	var usage struct {
		Actors []struct{ CPUSeconds, RunningSeconds, StoredBytes float64 }
	}
	require.NoError(t, json.Unmarshal([]byte(viewer.must("usage", "-o", "json")), &usage))
	require.Len(t, usage.Actors, 1)
	assert.Positive(t, usage.Actors[0].CPUSeconds)
	assert.Positive(t, usage.Actors[0].RunningSeconds)
	assert.Greater(t, usage.Actors[0].StoredBytes, float64(20<<20))
}
