package pods

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// versionsPerTerm spaces the versions of leaders, so that a late push of an old one is lower than any of a new one.
const versionsPerTerm = 1_000_000

// belongsTo reports whether the API server bears out the worker's claim. A node makes its own mirror pods, in any
// namespace and with any annotation, so those prove nothing.
func (s *sandbox) belongsTo(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return string(pod.UID) == s.claim.GetUid() && pod.Spec.NodeName == s.node.Node && !mirror
}

// podOf returns a sandbox's pod, or one that names no policies if the API server places no such pod on its node.
func (c *Controller) podOf(ctx context.Context, s *sandbox) (*corev1.Pod, error) {
	c.mu.Lock()
	cached := c.pods[s.claim.GetNamespace()][s.claim.GetName()]
	c.mu.Unlock()
	if cached != nil && s.belongsTo(cached.Pod) {
		return cached.Pod, nil
	}
	// The cache may be behind the kubelet's, and an empty policy would let the containers start without their grants.
	pod, err := c.API.Pod(ctx, s.claim.GetNamespace(), s.claim.GetName())
	if err != nil {
		return nil, fmt.Errorf("read the pod: %w", err)
	}
	if pod == nil || !s.belongsTo(pod) {
		return &corev1.Pod{}, nil
	}
	return pod, nil
}

// push brings a sandbox to its pod's present grants.
func (c *Controller) push(ctx context.Context, key store.Key) error {
	c.mu.Lock()
	s := c.sandboxes[key.Namespace][key.Name]
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	if err := s.node.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.node.slots.Release(1)
	ctx, cancel := context.WithTimeout(ctx, c.PushTimeout)
	defer cancel()
	pod, err := c.podOf(ctx, s)
	if err != nil {
		return err
	}

	// The grants are read under the lock, so that Standing never misses a push of an earlier state than its own.
	c.mu.Lock()
	job, recorded := c.jobOf(pod)
	var want v1alpha1.Grants
	if recorded {
		want = job.Status.Grants
	} else {
		want = grants.OfPod(c.Store, pod)
	}
	used := grants.Keys(pod, want.Policies, want.Secrets)
	if inputs := append([]store.Key{jobKey(pod)}, used...); !slices.Equal(inputs, s.inputs) {
		// One that changed a moment ago was not yet known to be this sandbox's.
		s.inputs = inputs
		c.pushes.Add(key)
	}
	if job != nil && !recorded && s.status.GetPolicyVersion() == 0 {
		// Without a policy no container starts, so a pod whose creation was never recorded has never run.
		c.mu.Unlock()
		return nil
	}
	before := s.acked
	current := before != nil && grants.SameAccess(before, &want) && slices.Equal(before.Secrets, want.Secrets)
	if !current {
		s.acked, s.sent = nil, s.sent.Union(sets.New(used...))
		s.version = max(s.version, s.status.GetPolicyVersion(), c.Term*versionsPerTerm) + 1
	}
	version := s.version
	c.mu.Unlock()

	if !current {
		policy, err := grants.ForPod(c.Store, pod, &want, version)
		if recorded {
			policy, err = c.Issuer.ForJobAt(c.Store, job, &want)
		} else if err == nil {
			err = c.hold(ctx, pod, &want)
		}
		if err != nil {
			return err
		}
		policy.Version = version
		if gone, err := c.send(ctx, s, policy); gone || err != nil {
			return err
		}
	}
	c.mu.Lock()
	// A worker that asked for a policy meanwhile has not got this one.
	if !current || s.acked != nil {
		s.acked, s.heard, s.sent, s.inherited = &want, true, sets.New(used...), false
	}
	if !equality.Semantic.DeepEqual(before, &want) {
		c.recount(pod)
	}
	c.mu.Unlock()
	if w := want.Withheld; w != nil && (before == nil || before.Withheld == nil || *before.Withheld != *w) {
		c.API.Warn(pod, w.Reason, w.Message)
		c.Log.Warn("grants withheld", "namespace", pod.Namespace, "object", "pod/"+pod.Name, "reason", w.Reason, "message", w.Message)
	}
	return nil
}

func (c *Controller) send(ctx context.Context, s *sandbox, policy *workerv1.Policy) (gone bool, err error) {
	answer, err := s.node.Client.ApplyPolicy(ctx, &workerv1.ApplyPolicyRequest{Id: s.id, Policy: policy})
	switch {
	case status.Code(err) == codes.NotFound:
		return true, nil
	case err != nil:
		return false, fmt.Errorf("worker %s did not acknowledge the policy of pod/%s: %w", s.node.Name, s.claim.GetName(), err)
	case answer.GetVersion() > policy.GetVersion():
		c.mu.Lock()
		defer c.mu.Unlock()
		s.version = answer.GetVersion()
		return false, fmt.Errorf("pod/%s already has version %d of a policy", s.claim.GetName(), s.version)
	}
	return false, nil
}
