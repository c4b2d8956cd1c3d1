//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const podBundles = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"

// podSandbox is what a pod's sandbox holds on its node.
type podSandbox struct {
	node, podUID, id, socket string
}

func podSandboxOf(c *kube.Cluster, pod *corev1.Pod) podSandbox {
	fields := strings.Fields(c.OnNode(pod.Spec.NodeName, fmt.Sprintf(`
id=$(ctr -n k8s.io containers list -q 'labels."io.kubernetes.pod.uid"==%s,labels."io.cri-containerd.kind"==sandbox' |
  while read -r id; do if kill -0 "$(cat %s$id/shim.pid)" 2>/dev/null; then echo $id; fi; done)
cd %[2]s$id
echo $id $(sed s,unix://,, address)`, pod.UID, podBundles)))
	return podSandbox{node: pod.Spec.NodeName, podUID: string(pod.UID), id: fields[0], socket: fields[1]}
}

// remains lists the sandbox's processes, mounts, cgroups and files.
func (s podSandbox) remains(c *kube.Cluster) string {
	// The brackets keep this script from finding itself.
	pattern := "[" + s.id[:1] + "]" + s.id[1:]
	return c.OnNode(s.node, fmt.Sprintf(`
grep -ls '%[1]s' /proc/[0-9]*/cmdline /proc/1/mountinfo || true
find /sys/fs/cgroup -name 'pod%[4]s' 2>/dev/null || true
find /run/containerd/sluice %[2]s -maxdepth 2 -name '%[1]s*' 2>/dev/null || true
ls %[3]s 2>/dev/null || true`, pattern, podBundles, s.socket, s.podUID))
}

// podWorkerHolds counts the network namespaces that a node's worker has open.
func podWorkerHolds(c *kube.Cluster, node string) string {
	return c.OnNode(node, `
pid=$(dirname "$(grep -lsa -e '--[p]ods' /proc/[0-9]*/cmdline || true)")
{ stat -Lfc %T $pid/fd/* 2>/dev/null || true; } | { grep -c nsfs || true; }`)
}

func TestPodLeaksNothingThroughARestartOfContainerdAKilledShimAndDeletion(t *testing.T) {
	c := kube.New(t)
	node := kube.Nodes[0]
	origin := c.HTTPS("origin.test", rig.Text("hello"))
	closed := c.HTTP("closed.test", rig.Text("no"))
	c.Apply(podPolicy("web", origin.URL) + podManifest("app", "web", "nodeName: "+node, podWorkload("")))
	pod := c.AwaitPod("app")
	first, boot := podSandboxOf(c, pod), podState(pod).Boot
	require.NotEmpty(t, first.remains(c))
	onlyGrantsWork := func() {
		podAwaitEgress(c, pod, origin.URL)
		_, ok := podFetch(pod, strings.Replace(closed.URL, "closed.test", kube.OriginIP, 1))
		assert.False(t, ok)
		assert.Empty(t, closed.Requests())
	}

	c.OnNode(node, `pid=$(pidof containerd)
kill -KILL $pid
while [ -e /proc/$pid ]; do sleep 0.1; done`)
	onlyGrantsWork()
	c.Eventually("containerd is back", func() bool { return c.Exec("app", "true").Code == 0 })
	assert.Equal(t, boot, podState(pod).Boot)
	onlyGrantsWork()

	c.OnNode(node, "kill -KILL $(<"+podBundles+first.id+"/shim.pid)")
	pod = kube.Await(c, "app", "it runs in a new sandbox", func(pod *corev1.Pod) bool {
		return kube.Ready(pod) && pod.Status.ContainerStatuses[0].RestartCount > 0
	})
	onlyGrantsWork()
	second := podSandboxOf(c, pod)
	require.NotEqual(t, first.id, second.id)

	kube.Delete[corev1.Pod](c, "app")
	for _, sandbox := range []podSandbox{first, second} {
		c.Eventually("nothing is left of "+sandbox.id, func() bool { return sandbox.remains(c) == "" })
	}
	c.Eventually("the worker holds no namespace", func() bool { return podWorkerHolds(c, node) == "0\n" })
	c.AwaitSystem()
}

func TestPodsFailClosedWithoutTheirWorkerOrTheOperator(t *testing.T) {
	c := kube.New(t)
	system := c.In(kube.System)
	origin := c.HTTP("origin.test", rig.Text("hello"))
	c.Apply(podPolicy("web", origin.URL) + podManifest("running", "web", "nodeName: "+kube.Nodes[0], podWorkload("")))
	running := c.AwaitPod("running")
	podAwaitEgress(c, running, origin.URL)
	boot := podState(running).Boot

	// With no operator to enrol it, the deleted worker's successor does not serve.
	restore := func() {
		system.Kubectl("scale", "deployment", "sluice-operator", "--replicas", "2")
		c.AwaitSystem()
	}
	t.Cleanup(restore)
	system.Kubectl("scale", "deployment", "sluice-operator", "--replicas", "0")
	c.Eventually("no operator runs", func() bool { return len(c.SystemPods("operator")) == 0 })
	c.Apply(podManifest("no-operator", "web", "nodeName: "+kube.Nodes[1], podWorkload("")))
	for _, worker := range c.SystemPods("node") {
		if worker.Spec.NodeName == kube.Nodes[0] {
			kube.Delete[corev1.Pod](system, worker.Name)
			kube.AwaitGone[corev1.Pod](system, worker.Name)
		}
	}
	c.Apply(podManifest("no-worker", "web", "nodeName: "+kube.Nodes[0], podWorkload("")))

	for _, target := range []string{origin.URL, strings.Replace(origin.URL, "origin.test", kube.OriginIP, 1)} {
		body, _ := podFetch(running, target)
		assert.Contains(t, body, "refused")
	}
	assert.Len(t, origin.Requests(), 1)
	podAwaitEvent(c, "no-worker", "the node's Sluice worker is unreachable")
	podAwaitEvent(c, "no-operator", "check that Sluice's operator is running")

	restore()
	podAwaitEgress(c, running, origin.URL)
	assert.Equal(t, boot, podState(running).Boot)
	for _, name := range []string{"no-worker", "no-operator"} {
		podAwaitEgress(c, c.AwaitPod(name), origin.URL)
	}
	c.Eventually("no sandbox that missed its policy is left", func() bool {
		return c.OnNode(kube.Nodes[1], "{ grep -lsa '^runsc-sandbox' /proc/[0-9]*/cmdline || true; } | wc -l") == "1\n"
	})
}
