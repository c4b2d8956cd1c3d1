//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
)

func installSandboxedPod(name, node, policies string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {sluice.dev/egress-policies: %q}}
spec:
  runtimeClassName: sluice
  nodeName: %s
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: %s, readinessProbe: {httpGet: {port: 8080, path: /readyz}, periodSeconds: 1}}]
`, name, policies, node, kube.Image)
}

func TestInstallationOnNodesCanBeRepeatedAndUndone(t *testing.T) {
	c := kube.New(t)
	c.AwaitSystem()
	t.Cleanup(func() { c.Upgrade() })
	node := kube.Nodes[0]
	config := func() string { return c.OnNode(node, "cat /etc/containerd/config.toml") }
	starts := func() string {
		return c.OnNode(node, "grep -c 'containerd successfully booted' /var/log/containerd.log")
	}
	original := c.OnNode(node, "cat /etc/containerd/config.toml.original")
	configured, started := config(), starts()
	require.Contains(t, configured, "containerd-shim-sluice-v1")

	for _, pod := range c.SystemPods("node") {
		kube.Delete[corev1.Pod](c.In(kube.System), pod.Name)
	}
	c.AwaitSystem()
	assert.Equal(t, configured, config())
	assert.Equal(t, started, starts(), "a repeated installation restarted containerd")

	c.Upgrade("--set", "node.containerd.configure=false")
	assert.Equal(t, original, config())
	c.Apply(installSandboxedPod("waiting", node, ""))
	c.Eventually("containerd refuses the runtime", func() bool { return strings.Contains(c.Events("waiting"), "no runtime for") })
	kube.Delete[corev1.Pod](c, "waiting")

	c.Upgrade("--set", "node.uninstall=true")
	c.Must(exec.Command("helm", "uninstall", "sluice", "--namespace", kube.System))
	for _, component := range []string{"operator", "router", "node"} {
		c.Eventually("no "+component+" runs", func() bool { return len(c.SystemPods(component)) == 0 })
	}
	c.Eventually("the APIService is gone", func() bool { return c.Kubectl("get", "apiservice", kube.APIService, "--ignore-not-found") == "" })
	for _, node := range kube.Nodes {
		c.OnNode(node, "test ! -e "+shimDirs[node]+"; cmp /etc/containerd/config.toml{,.original}")
	}

	c.Upgrade()
	assert.Equal(t, configured, config())
	c.Apply(installSandboxedPod("again", node, ""))
	c.AwaitPod("again")
	assert.Contains(t, c.Exec("again", "dmesg").Stdout, "gVisor")
}

func TestInstallationWithASecretLabelUsesNoOtherSecret(t *testing.T) {
	c := kube.New(t)
	t.Cleanup(func() { c.Upgrade() })
	c.Upgrade("--set", "secretLabel=sluice.dev/usable=yes")
	origin := c.HTTPS("tickets.test", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "key ", r.Header.Get("X-Key")) })
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: tickets, labels: {sluice.dev/usable: "yes"}}
stringData: {key: open-sesame}
---
apiVersion: sluice.dev/v1alpha1
kind: EgressPolicy
metadata: {name: tickets}
spec:
  destinations: [{origin: %q, authentication: {header: X-Key, secretKeyRef: {name: tickets, key: key}}}]
---`, origin.URL) + installSandboxedPod("app", kube.Nodes[1], "tickets"))
	fetch := "http://" + c.AwaitPod("app").Status.PodIP + ":8080/fetch?url=" + url.QueryEscape(origin.URL)
	_, body := kube.Fetch(fetch)
	require.Equal(t, "key open-sesame", body)

	c.Kubectl("label", "secret", "tickets", "sluice.dev/usable-")
	c.Eventually("the gateway has no credential to send", func() bool {
		status, _ := kube.Fetch(fetch)
		return status == http.StatusBadGateway
	})

	for _, verb := range []string{"get", "delete"} {
		assert.Contains(t, c.Try(c.SluiceCommand(verb, "secret/tickets")).Stderr, "not found", verb)
	}
	hidden := cliObject(v1alpha1.KindSecret, "tickets", "stringData: {key: second, spare: x}")
	result := cliApply(c, hidden)
	assert.Equal(t, "secret/tickets configured\n", result.Stdout, result.Stderr)
	assert.Contains(t, result.Stderr, "secretLabel")
	assert.NotZero(t, cliApply(c, hidden, "--wait").Code)
	assert.Equal(t, "secret/unused created\n", cliApply(c, cliObject(v1alpha1.KindSecret, "unused", "stringData: {a: b}"), "--wait").Stdout)

	result = cliApply(c, `{apiVersion: v1, kind: Secret, metadata: {name: tickets, labels: {sluice.dev/usable: "yes"}}, stringData: {key: third}}`, "--wait")
	require.Zero(t, result.Code, result.Stderr)
	_, body = kube.Fetch(fetch)
	assert.Equal(t, "key third", body)
	assert.NotContains(t, kube.Get[corev1.Secret](c, "tickets").Data, "spare")
}
