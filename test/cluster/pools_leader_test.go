//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestPoolOutlivesItsOperator(t *testing.T) {
	p := newPool(t, 2, 1)
	old, next := p.HTTPS("old.test", rig.Text("x")), p.HTTPS("next.test", rig.Text("x"))
	p.grant(old.URL)
	p.template()
	p.create("a")
	slow := p.create("b")
	for _, name := range []string{"a", "b"} {
		p.state(name, "/count")
	}

	p.run("ANewLeaderFinishesThePushOfOneThatWasKilled", func(t *testing.T, p *pool) {
		system := p.In(kube.System)
		heal := p.cut(slow)
		p.grant(next.URL)
		p.Eventually("the push has reached one actor of two", func() bool { return p.reaches("a", next.URL) })
		holder := *kube.Get[coordinationv1.Lease](system, "sluice-operator").Spec.HolderIdentity
		leader, _, _ := strings.Cut(holder, "_")
		p.kill(leader)
		kube.Await(system, "sluice-operator", "another leads", func(lease *coordinationv1.Lease) bool { return *lease.Spec.HolderIdentity != holder })

		// Only the new leader can have given the reachable actor this, and it must still be waiting for the other.
		p.grant(next.URL, "https://third.test")
		kube.Await(p.Cluster, "a", "it has the third version", func(a *v1alpha1.Actor) bool { return a.Status.PolicyVersion >= 3 })
		poolAwait[v1alpha1.SandboxTemplate](p, "app", v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplying)
		require.True(t, p.reaches("b", old.URL))

		heal()
		p.awaitPolicy(v1alpha1.ReasonEnforced)
		require.False(t, p.reaches("b", old.URL))
		require.True(t, p.reaches("b", next.URL))
	})

	p.run("ALeaderThatLosesItsLeaseExits", func(_ *testing.T, p *pool) {
		system := p.In(kube.System)
		leader, _, _ := strings.Cut(*kube.Get[coordinationv1.Lease](system, "sluice-operator").Spec.HolderIdentity, "_")
		before := kube.Get[corev1.Pod](system, leader).Status.ContainerStatuses[0]
		system.Kubectl("patch", "lease", "sluice-operator", "--type", "merge", "--patch", `{"spec": {"holderIdentity": "another"}}`)
		kube.Await(system, leader, "it has exited", func(pod *corev1.Pod) bool {
			now := pod.Status.ContainerStatuses[0]
			return now.State.Running == nil || now.RestartCount > before.RestartCount
		})
	})

	p.run("ASourceDeletedWhileNoOperatorRunsIsHeldUntilItsGrantsAreRevoked", func(t *testing.T, p *pool) {
		scale := func(replicas string) {
			p.In(kube.System).Kubectl("scale", "deployment/sluice-operator", "--replicas", replicas)
		}
		t.Cleanup(func() {
			scale("2")
			p.AwaitSystem()
		})
		scale("0")
		p.Eventually("no operator runs", func() bool { return len(p.SystemPods("operator")) == 0 })
		kube.Delete[v1alpha1.SandboxTemplate](p.Cluster, "app")
		require.NotNil(t, kube.Get[v1alpha1.SandboxTemplate](p.Cluster, "app").DeletionTimestamp)
		require.True(t, p.reaches("a", next.URL))

		scale("2")
		kube.AwaitGone[v1alpha1.SandboxTemplate](p.Cluster, "app")
		for _, name := range []string{"a", "b"} {
			require.False(t, p.reaches(name, next.URL))
			require.Equal(t, 1, p.state(name, "/").Count)
			p.awaitActivation(name, 1)
		}
	})
}
