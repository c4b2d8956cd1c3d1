package suite

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func newPod(name, policies string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name, UID: types.UID("uid-" + name), Annotations: map[string]string{v1alpha1.PodPoliciesAnnotation: policies}},
		Spec:       corev1.PodSpec{NodeName: "node", RuntimeClassName: new("sluice"), Containers: []corev1.Container{{ReadinessProbe: &corev1.Probe{}}}},
	}
}

// attach has the node's worker report a pod, and returns the first policy that it gets.
func (c *cluster) attach(name string) *standin.Sandbox {
	c.worker.Attach(&workerv1.Pod{Namespace: ns, Name: name, Uid: "uid-" + name})
	c.eventually(name+" has a policy", func() bool { return c.sandbox(name).Policy != nil })
	return c.sandbox(name)
}

func (c *cluster) startPod(name, policies string) *standin.Sandbox {
	c.setPod(newPod(name, policies))
	return c.attach(name)
}

func (c *cluster) warned(prefix string) {
	c.Helper()
	c.eventually("a warning begins with "+prefix, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.ContainsFunc(c.warnings, func(warning string) bool { return strings.HasPrefix(warning, prefix) })
	})
}

func TestAPodFollowsItsPoliciesSecretsAndAnnotation(t *testing.T) {
	c := newCluster(t)
	c.apply(secret("token", "one"), secret("unrelated", "x"), egress("a", authenticated("a.test", "token")), egress("b", "b.test"))
	first := c.startPod("web", " a, b,")
	c.True(first.Decide("https://a.test").Allowed && first.Decide("https://b.test").Allowed)
	c.Len(first.Policy.GetSecrets(), 1)

	c.apply(secret("token", "two"))
	c.eventually("the Secret is renewed", func() bool { return c.sandbox("web").Secret("token") == "two" })
	c.apply(egress("b", "c.test"))
	c.await("egresspolicy/b", v1alpha1.ConditionEnforced, v1alpha1.ReasonEnforced)
	c.False(c.reaches("web", "b.test"))
	c.editPod("web", func(pod *corev1.Pod) { pod.Annotations[v1alpha1.PodPoliciesAnnotation] = "b" })
	c.eventually("the other policy is revoked", func() bool { return !c.reaches("web", "a.test") })
	c.True(c.reaches("web", "c.test"))
	c.Empty(c.sandbox("web").Policy.GetSecrets())
	c.Equal(4, c.worker.Calls(standin.ApplyPolicy))
}

func TestAFaultInAPodsPoliciesRevokesThemAllAndWarns(t *testing.T) {
	c := newCluster(t)
	c.apply(egress("a", authenticated("a.test", "one")), egress("b", "b.test"))
	c.startPod("web", "a,b")
	for reason, cause := range map[string]func(){
		v1alpha1.ReasonPolicyNotFound: func() { c.remove("egresspolicy/b") },
		v1alpha1.ReasonConflict:       func() { c.submit(egress("b", authenticated("a.test", "two"))) },
	} {
		cause()
		c.warned("web: " + reason)
		c.Contains(c.await("egresspolicy/a", v1alpha1.ConditionEnforced, reason).Message, "pod/web")
		c.Empty(c.sandbox("web").Policy.GetRules())
		c.submit(egress("b", "b.test"))
		c.await("egresspolicy/a", v1alpha1.ConditionEnforced, v1alpha1.ReasonEnforced)
		c.True(c.reaches("web", "a.test"))
	}
}

func TestANodeGetsNothingForAPodThatIsNotItsOwn(t *testing.T) {
	c := newCluster(t)
	c.apply(secret("token", "one"), egress("a", authenticated("a.test", "token")))
	for name, edit := range map[string]func(*corev1.Pod){
		"elsewhere": func(pod *corev1.Pod) { pod.Spec.NodeName = "other" },
		"namesake":  func(pod *corev1.Pod) { pod.UID = "other" },
		"mirror":    func(pod *corev1.Pod) { pod.Annotations[corev1.MirrorPodAnnotationKey] = "hash" },
		"unknown":   func(pod *corev1.Pod) { pod.Name = "other" },
	} {
		pod := newPod(name, "a")
		edit(pod)
		c.setPod(pod)
		policy := c.attach(name).Policy
		c.Empty(policy.GetRules(), name)
		c.Empty(policy.GetSecrets(), name)
	}
}

func TestAPodThatTheCacheLacksStartsWithItsGrantsAndLosesThemWhenDeleted(t *testing.T) {
	c := newCluster(t)
	c.apply(egress("a", "a.test"))
	pod := newPod("web", "a")
	c.mu.Lock()
	c.livePods["web"] = pod
	c.mu.Unlock()
	c.True(c.attach("web").Decide("https://a.test").Allowed)

	c.setPod(pod)
	c.mu.Lock()
	delete(c.livePods, "web")
	c.mu.Unlock()
	c.pods.RemovePod(pod)
	c.eventually("it has no grants", func() bool { return !c.reaches("web", "a.test") })
}

func TestEnforcedWaitsForAPodOnAnUnreachableNodeAcrossLeaders(t *testing.T) {
	c := newCluster(t)
	c.apply(egress("a", "old.test"))
	old := c.startPod("web", "a").Policy
	c.worker.Cut(true)
	c.submit(egress("a", "new.test"))
	c.Contains(c.await("egresspolicy/a", v1alpha1.ConditionEnforced, v1alpha1.ReasonApplying).Message, "pod/web")
	c.depose()
	c.elect()
	c.eventually("the new leader waits too", func() bool {
		return strings.Contains(c.condition("egresspolicy/a", v1alpha1.ConditionEnforced).Message, "cannot be reached")
	})
	c.worker.Cut(false)
	c.await("egresspolicy/a", v1alpha1.ConditionEnforced, v1alpha1.ReasonEnforced)

	old.Version += 100
	_, err := c.worker.Client.ApplyPolicy(context.Background(), &workerv1.ApplyPolicyRequest{Id: "sandbox-uid-web", Policy: old})
	c.NoError(err)
	c.False(c.reaches("web", "old.test"), "a deposed leader's late push took effect")
	c.True(c.reaches("web", "new.test"))
}

func TestAPodGetsItsPolicyAgainFromARestartedWorker(t *testing.T) {
	c := newCluster(t)
	c.apply(egress("a", "a.test"))
	c.startPod("web", "a")
	c.worker.Reboot()
	c.True(c.attach("web").Decide("https://a.test").Allowed)
}

func TestAFailedFetchThatIsFirstReportedAsThePodEndsIsShown(t *testing.T) {
	c := newCluster(t)
	c.startPod("web", "")
	c.worker.Report("web", func(s *workerv1.ActorStatus) {
		s.Phase = workerv1.ActorStatus_GONE
		s.FetchFailure = &workerv1.FetchFailure{Reason: v1alpha1.ReasonDenied, Message: "https://a.test was denied"}
	})
	c.editPod("web", func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3, Reason: "Error"}}}}
	})
	c.warned("web: StartupFetchFailed: https://a.test was denied")
}

func TestAPodShowsAFailedFetchUntilItSucceedsOrThePodIsReady(t *testing.T) {
	c := newCluster(t)
	c.startPod("web", "")
	shows := func(want corev1.ConditionStatus) {
		c.Helper()
		c.eventually("the condition is "+string(want), func() bool {
			pod, _ := c.Pod(c.ctx, ns, "web")
			return slices.ContainsFunc(pod.Status.Conditions, func(found corev1.PodCondition) bool {
				return found.Type == v1alpha1.PodConditionStartupFetchFailed && found.Status == want
			})
		})
	}
	report := func(failure *workerv1.FetchFailure) {
		c.worker.Report("web", func(s *workerv1.ActorStatus) { s.FetchFailure = failure })
	}
	denied := &workerv1.FetchFailure{Reason: v1alpha1.ReasonDenied, Message: "https://a.test was denied"}
	c.editPod("web", func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3, Reason: "Error"}}}}
	})
	report(denied)
	shows(corev1.ConditionTrue)
	c.warned("web: StartupFetchFailed: https://a.test was denied")
	report(nil)
	shows(corev1.ConditionFalse)
	report(denied)
	shows(corev1.ConditionTrue)

	c.Zero(c.worker.Calls(standin.EndStartup))
	c.editPod("web", func(pod *corev1.Pod) {
		setPodCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	})
	shows(corev1.ConditionFalse)
	c.eventually("the worker is told", func() bool { return c.worker.Calls(standin.EndStartup) == 1 })
}
