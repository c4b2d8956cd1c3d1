//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/test/fixture/kube"
)

// streamsDeleteNamespace makes a namespace and waits until Kubernetes has finished deleting it.
func streamsDeleteNamespace(c *kube.Cluster, suffix string) {
	name := c.Namespace + suffix
	c.Kubectl("create", "namespace", name)
	kube.Delete[corev1.Namespace](c.In(""), name)
	kube.AwaitGone[corev1.Namespace](c.In(""), name)
}

func TestNamespacesCanBeDeletedWhileTheOperatorIsDown(t *testing.T) {
	c := kube.New(t)
	system := c.In(kube.System)
	c.AwaitSystem()
	t.Cleanup(func() { c.Upgrade() })
	registered := func() bool { return c.Kubectl("get", "apiservice", kube.APIService, "--ignore-not-found") != "" }

	signal := func(name string, pods ...corev1.Pod) {
		for _, pod := range pods {
			id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
			c.OnNode(pod.Spec.NodeName, "ctr --namespace k8s.io tasks kill --signal SIG"+name+" "+id)
		}
	}
	stop := func(component string) {
		system.Kubectl("scale", "deployment", "sluice-"+component, "--replicas", "0")
		c.Eventually("no "+component+" runs", func() bool { return len(c.SystemPods(component)) == 0 })
	}
	uid := func() string {
		return c.Kubectl("get", "apiservice", kube.APIService, "--output", "jsonpath={.metadata.uid}")
	}

	// A leader that stops leaves the API to the next, and a command waits for that one.
	before := uid()
	system.Kubectl("delete", "pod", leaderPod(c).Name)
	c.Sluice("usage")
	system.Kubectl("rollout", "restart", "deployment", "sluice-operator")
	c.AwaitSystem()
	assert.Equal(t, before, uid())

	// Operators that hang withdraw nothing, so the router must.
	operators := c.SystemPods("operator")
	signal("STOP", operators...)
	c.Eventually("the API server misses the operator", func() bool { return !c.StreamsAvailable() })
	streamsDeleteNamespace(c, "-a")
	// The deletion does not always wait for that: the API server keeps its list of the API while a request for it hangs.
	c.Eventually("the router has withdrawn the APIService", func() bool { return !registered() })
	refusal := c.Try(c.SluiceCommand("usage")).Stderr
	assert.Contains(t, refusal, "the cluster does not serve streams.sluice.dev")
	assert.Contains(t, refusal, "kubectl still works")
	signal("CONT", operators...)
	c.AwaitSystem()
	c.Sluice("usage")

	// With no router, a leader that was killed is replaced, though its pod stays.
	stop("router")
	signal("KILL", leaderPod(c))
	streamsDeleteNamespace(c, "-b")
	c.Eventually("a new leader serves", func() bool { return c.Try(c.SluiceCommand("usage")).Code == 0 })

	stop("operator")
	streamsDeleteNamespace(c, "-c")
	assert.False(t, registered())
}

// leaderPod returns the one pod to which the APIService leads.
func leaderPod(c *kube.Cluster) corev1.Pod {
	var leaders []corev1.Pod
	c.Eventually("one operator has the leader's label", func() bool {
		leaders = slices.DeleteFunc(c.SystemPods("operator"), func(pod corev1.Pod) bool { return pod.Labels["sluice.dev/leader"] == "" })
		return len(leaders) == 1
	})
	return leaders[0]
}

func TestTheAPIServiceGoesWhenStreamsAreTurnedOff(t *testing.T) {
	c := kube.New(t)
	c.AwaitSystem()
	t.Cleanup(func() { c.Upgrade() })
	c.Upgrade("--set", "router.streams=false")
	c.Eventually("the APIService is gone", func() bool { return c.Kubectl("get", "apiservice", kube.APIService, "--ignore-not-found") == "" })
}

func TestTheRouterAndTheOperatorCanTouchNoOtherAPIService(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	for _, part := range []string{"router", "operator"} {
		for _, verb := range []string{"create", "patch", "delete"} {
			for _, target := range []string{"apiservices", "apiservices/v1.apps"} {
				answer := c.Try(c.KubectlCommand("auth", "can-i", verb, target, "--as", "system:serviceaccount:"+kube.System+":sluice-"+part))
				assert.Equal(t, "no\n", answer.Stdout, "%s %s %s", part, verb, target)
			}
		}
	}
}
