package suite

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/delivery"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
	"github.com/sluice-dev/sluice/operator/internal/pods"
	"github.com/sluice-dev/sluice/operator/internal/standin"
)

// podRunner runs a job that never ends as a pod of the cluster's node.
type podRunner struct {
	jobs.Runner
	cluster *cluster
	pods    *pods.Controller
}

func (r podRunner) Launch(_ context.Context, job *v1alpha1.AgentSandbox, commit func(types.UID) error) (jobs.Progress, error) {
	pod := newPod(job.Name, "")
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, v1alpha1.KindAgentSandbox.GroupVersionKind())}
	r.cluster.setPod(pod)
	return jobs.Running(nil), commit(pod.UID)
}

func (podRunner) Follow(context.Context, *v1alpha1.AgentSandbox) (jobs.Progress, error) {
	return jobs.Running(nil), nil
}

func (r podRunner) Recipients(job *v1alpha1.AgentSandbox) delivery.States {
	return r.pods.Recipients(job)
}

func TestAJobsPodFollowsItsGrantsAndHoldsItsWaitsAcrossLeaders(t *testing.T) {
	c := newCluster(t)
	c.depose()
	c.config.Platform.Jobs = func(o *operator.Operator) jobs.Runner { return podRunner{cluster: c, pods: o.Pods()} }
	c.elect()
	c.apply(egress("p", "a.test"), job("j", "restrictEgress: true, "+uses("p")))
	c.ready("agentsandbox/j")
	c.True(c.attach("j").Decide("https://a.test").Allowed)

	answer := c.block(standin.ApplyPolicy, "")
	c.waitsUntil(answer.open, c.applying(egress("p", "b.test")))
	c.True(c.reaches("j", "b.test") && !c.reaches("j", "a.test"))

	c.worker.Cut(true)
	c.depose()
	c.elect()
	c.waitsUntil(func() { c.worker.Cut(false) }, c.applying(egress("p", "c.test")))
	c.True(c.reaches("j", "c.test") && !c.reaches("j", "b.test"))
}
