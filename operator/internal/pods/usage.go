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
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// Usage implements grants.Pods.
func (c *Controller) Usage(p *v1alpha1.EgressPolicy) (usage v1alpha1.PolicyDelivery, used bool) {
	// A policy gets the finalizer before any pod has it.
	held := slices.Contains(p.Finalizers, v1alpha1.Finalizer)
	// delivered means that its status has already found its present state on every pod. Each later pod gets that before
	// it starts, so one that this leader has not yet heard from is no cause to say otherwise.
	delivered := p.Status.Delivery.WaitingFor == "" && grants.DeliveryCurrent(c.Store, p, grants.Inputs(p))
	c.mu.Lock()
	defer c.mu.Unlock()
	// wanted is by annotation, which the pods of one workload share. due is for the sandboxes of the pods that name p.
	wanted, due, exempt := map[string]*v1alpha1.Grants{}, map[*sandbox]*v1alpha1.Grants{}, sets.New[*sandbox]()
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
				want := grants.OfPod(c.Store, pod)
				wanted[annotation], used = &want, true
				usage.Policies = append(usage.Policies, want.Policies...)
				if usage.Withheld == nil && want.Withheld != nil {
					usage.Withheld, usage.WithheldFrom = want.Withheld, "pod/"+name
				}
			}
			for _, s := range sandboxes {
				due[s] = wanted[annotation]
			}
		}
		// Its annotation may have changed since its worker last heard from an operator.
		if len(sandboxes) == 0 && (named || held) && c.mayHaveSandbox(pod) {
			if used = true; !delivered {
				usage.WaitingFor = cmp.Or(usage.WaitingFor, fmt.Sprintf("pod/%s on node %s, whose worker cannot be reached", name, pod.Spec.NodeName))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.sandboxes[p.Namespace])) {
		s := c.sandboxes[p.Namespace][name]
		mayHave := due[s] != nil || s.sent.Has(store.KeyOf(p)) || s.inherited && held
		if !mayHave || exempt.Has(s) || c.abandoned(s) {
			continue
		}
		if used = true; !s.heard && delivered || c.has(s, due[s]) {
			continue
		}
		usage.WaitingFor = cmp.Or(usage.WaitingFor, fmt.Sprintf("pod/%s on node %s", s.claim.GetName(), s.node.Node))
		for key := range s.sent {
			if key.Kind == v1alpha1.KindSecret {
				usage.Secrets = append(usage.Secrets, v1alpha1.ObservedSecret{Name: key.Name})
			}
		}
	}
	return usage, used
}

// has reports whether a sandbox has acknowledged grants from the same inputs as want, which may be nil. It needs the lock.
func (c *Controller) has(s *sandbox, want *v1alpha1.Grants) bool {
	return want != nil && c.current(s) && slices.Equal(s.issued.Policies, want.Policies) && slices.Equal(s.issued.Secrets, want.Secrets)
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
