package pods

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/store"
)

// Usage implements grants.Pods.
func (c *Controller) Usage(p *v1alpha1.EgressPolicy) grants.PodUsage {
	t := tally{
		policy: store.KeyOf(p), held: slices.Contains(p.Finalizers, v1alpha1.Finalizer),
		delivered: p.Status.Delivery.WaitingFor == "" && grants.DeliveryCurrent(c.Store, p, grants.Inputs(p)),
		PodUsage:  grants.PodUsage{Secrets: sets.New[string]()},
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// wanted is by annotation, which the pods of one workload share. due is by sandbox, for the pods that name p.
	wanted, due, exempt := map[string]*v1alpha1.Grants{}, map[string]*v1alpha1.Grants{}, sets.New[*sandbox]()
	for _, name := range slices.Sorted(maps.Keys(c.pods[p.Namespace])) {
		pod := c.pods[p.Namespace][name].Pod
		sandboxes := c.sandboxesOf(pod)
		if _, ofJob := c.jobOf(pod); ofJob || finished(pod) || len(sandboxes) == 0 && !c.ofClass(pod) {
			exempt.Insert(sandboxes...)
			continue
		}
		named := slices.Contains(grants.PodPolicies(pod), v1alpha1.LocalRef{Name: p.Name})
		if annotation := pod.Annotations[v1alpha1.PodPoliciesAnnotation]; named {
			if wanted[annotation] == nil {
				wanted[annotation] = new(grants.OfPod(c.Store, pod))
				t.want(name, wanted[annotation])
			}
			for _, s := range sandboxes {
				due[s.key.Name] = wanted[annotation]
			}
		}
		// Its annotation may have changed since its worker last heard from an operator.
		if len(sandboxes) == 0 && (named || t.held) && c.mayHaveSandbox(pod) {
			if t.Used = true; !t.delivered {
				t.waitFor(fmt.Sprintf("pod/%s on node %s, whose worker cannot be reached", name, pod.Spec.NodeName))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.sandboxes[p.Namespace])) {
		if s := c.sandboxes[p.Namespace][name]; !exempt.Has(s) && !c.abandoned(s) {
			t.count(s, due[name])
		}
	}
	return t.PodUsage
}

// tally adds up the usage of one policy.
type tally struct {
	grants.PodUsage
	policy store.Key
	// held means that the policy has the finalizer, which it gets before any pod has it.
	held bool
	// delivered means that its status has already found its present state on every pod. Each later pod gets that before
	// it starts, so one that this leader has not yet heard from is no cause to say otherwise.
	delivered bool
}

// want takes the grants that a pod which names the policy should have.
func (t *tally) want(pod string, want *v1alpha1.Grants) {
	t.Used, t.Policies = true, append(t.Policies, want.Policies...)
	if t.Withheld == nil && want.Withheld != nil {
		t.Withheld, t.WithheldFrom = want.Withheld, "pod/"+pod
	}
}

func (t *tally) waitFor(pod string) { t.WaitingFor = cmp.Or(t.WaitingFor, pod) }

// count takes a sandbox. want is nil unless its pod names the policy.
func (t *tally) count(s *sandbox, want *v1alpha1.Grants) {
	if want == nil && !s.sent.Has(t.policy) && (!s.inherited || !t.held) {
		return
	}
	switch t.Used = true; {
	case !s.heard && t.delivered:
	case want != nil && s.acked != nil && slices.Equal(s.acked.Policies, want.Policies) && slices.Equal(s.acked.Secrets, want.Secrets):
	default:
		t.waitFor(fmt.Sprintf("pod/%s on node %s", s.claim.GetName(), s.node.Node))
		for key := range s.sent {
			if key.Kind == v1alpha1.KindSecret {
				t.Secrets.Insert(key.Name)
			}
		}
	}
}

// abandoned reports whether a sandbox's pod is gone and its worker cannot be asked. The API server's word then stands, as
// it does for a new leader, or one dead worker would keep a namespace from being deleted. It needs the lock.
func (c *Controller) abandoned(s *sandbox) bool {
	pod := c.pods[s.claim.GetNamespace()][s.claim.GetName()]
	return !s.node.reachable && (pod == nil || !s.belongsTo(pod.Pod))
}

// sandboxesOf needs the lock.
func (c *Controller) sandboxesOf(pod *corev1.Pod) []*sandbox {
	return slices.DeleteFunc(slices.Collect(maps.Values(c.byPod[string(pod.UID)])), func(s *sandbox) bool { return !s.belongsTo(pod) })
}

func (c *Controller) ofClass(pod *corev1.Pod) bool {
	return pod.Spec.RuntimeClassName != nil && *pod.Spec.RuntimeClassName == c.RuntimeClass
}

// mayHaveSandbox reports whether a pod that no worker has reported could be running all the same. It needs the lock.
func (c *Controller) mayHaveSandbox(pod *corev1.Pod) bool {
	if !c.ofClass(pod) {
		return false
	}
	served := false
	for _, n := range c.nodes {
		if n.Node == pod.Spec.NodeName {
			if served = true; !n.reachable {
				return true
			}
		}
	}
	return !served && pod.Status.Phase == corev1.PodRunning
}
