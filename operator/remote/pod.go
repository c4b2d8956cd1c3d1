package remote

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/store/kubernetes"
)

// ExplainPod is control.Client.Explain for a pod under the RuntimeClass. It judges by the policies as they are stored.
func (c *Cluster) ExplainPod(ctx context.Context, namespace, name, method, url string) (policy.Explanation, error) {
	pod, err := c.pod(ctx, namespace, name)
	if err != nil {
		return policy.Explanation{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	policies, err := kubernetes.Open(ctx, c.config, kubernetes.Options{
		Scopes: []kubernetes.Scope{{Kind: v1alpha1.KindEgressPolicy, Namespace: namespace}}, Once: true, Logger: c.log,
	})
	if err != nil {
		return policy.Explanation{}, err
	}
	granted := grants.OfPod(policies, pod)
	effective, err := grants.Merge(&v1alpha1.RevisionSpec{}, &granted)
	if err != nil {
		return policy.Explanation{}, err
	}
	answer, err := effective.Explain(method, url, time.Now())
	if granted.Withheld != nil {
		answer.Detail, answer.Fix = granted.Withheld.Message, ""
	}
	return answer, err
}

func (c *Cluster) pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	core, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", c.config.Host, err)
	}
	pod, err := core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil && pod.Spec.RuntimeClassName == nil {
		err = fmt.Errorf("pod/%s has no runtimeClassName, so Sluice does not limit its egress", name)
	}
	return pod, err
}
