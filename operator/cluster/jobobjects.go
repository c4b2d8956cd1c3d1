package cluster

import (
	"maps"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/grants"
	"github.com/sluice-dev/sluice/operator/internal/jobs"
)

const (
	// jobLabel holds the name of a pod's job, for its NetworkPolicy. It earns the pod nothing from Sluice.
	jobLabel = "sluice.dev/agent-sandbox"
	// jobGrace is how long a job's process has between SIGTERM and SIGKILL, in seconds.
	jobGrace = 5
	dnsPort  = 53
)

func jobMeta(job *v1alpha1.AgentSandbox, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: job.Namespace, Name: name, Labels: map[string]string{jobLabel: job.Name},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: string(v1alpha1.KindAgentSandbox), Name: job.Name, UID: job.UID, Controller: new(true),
		}},
	}
}

func jobPod(job *v1alpha1.AgentSandbox, runtimeClass string, now time.Time) *corev1.Pod {
	spec := jobs.Container(job)
	container := corev1.Container{
		Name: spec.Name, Image: spec.Image, Command: literals(spec.Command), Args: literals(spec.Args), WorkingDir: spec.WorkingDir,
		Resources: corev1.ResourceRequirements{
			Limits: resourceList(spec.Resources.Effective()), Requests: resourceList(spec.Resources.Requests),
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	for _, v := range spec.Env {
		container.Env = append(container.Env, corev1.EnvVar{Name: v.Name, Value: literal(v.Value)})
	}
	pod := &corev1.Pod{ObjectMeta: jobMeta(job, job.Name), Spec: corev1.PodSpec{
		RuntimeClassName: &runtimeClass, ServiceAccountName: job.Spec.ServiceAccountName, Containers: []corev1.Container{container},
		RestartPolicy: corev1.RestartPolicyNever, EnableServiceLinks: new(false), TerminationGracePeriodSeconds: new(int64(jobGrace)),
	}}
	// Some clouds give an identity only to a pod with a label. Those that mark Sluice's own pods are not passed on.
	inherited := maps.Clone(job.Labels)
	maps.DeleteFunc(inherited, func(key, _ string) bool {
		return key == nameLabel || key == componentLabel || strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/")
	})
	pod.Labels = labels.Merge(inherited, pod.Labels)
	for _, ref := range job.Spec.ImagePullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference(ref))
	}
	// The kubelet then ends the pod without deleting it and its logs, and does so with no operator running.
	if limit := jobs.Deadline(job); !limit.IsZero() {
		pod.Spec.ActiveDeadlineSeconds = new(max(int64(math.Ceil(limit.Sub(now).Seconds())), 1))
	}
	return pod
}

// literal keeps the kubelet from expanding $(VARIABLE), which one machine does not do either.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func literals(texts []string) (escaped []string) {
	for _, text := range texts {
		escaped = append(escaped, literal(text))
	}
	return escaped
}

func resourceList(amounts v1alpha1.ResourceAmounts) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range map[corev1.ResourceName]*resource.Quantity{
		corev1.ResourceCPU: amounts.CPU, corev1.ResourceMemory: amounts.Memory, corev1.ResourceEphemeralStorage: amounts.EphemeralStorage,
	} {
		if amount != nil {
			list[name] = *amount
		}
	}
	return list
}

func networkPolicyName(job *v1alpha1.AgentSandbox) string { return "sluice-job-" + job.Name }

// jobNetworkPolicy admits what the egress gateway dials for a job from the pod's address, and nothing inbound. backend
// is that of the job's model gateway, or nil. proxyPort is the upstream proxy's, or 0.
func jobNetworkPolicy(job *v1alpha1.AgentSandbox, backend *v1alpha1.GatewayBackend, proxyPort uint16) (*networkingv1.NetworkPolicy, error) {
	granted := &job.Status.Grants
	explicit, err := grants.Explicit(granted)
	if err != nil {
		return nil, err
	}
	rules := []networkingv1.NetworkPolicyEgressRule{{Ports: []networkingv1.NetworkPolicyPort{
		{Protocol: new(corev1.ProtocolUDP), Port: new(intstr.FromInt32(dnsPort))}, tcpPort(dnsPort),
	}}}
	if len(granted.Hops) > 0 && backend != nil {
		hop := networkingv1.NetworkPolicyEgressRule{Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: &backend.TargetPort}}}
		// The endpoints of a Service without a selector can be anywhere.
		if len(backend.Selector) > 0 {
			hop.To = []networkingv1.NetworkPolicyPeer{{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: backend.Namespace}},
				PodSelector:       &metav1.LabelSelector{MatchLabels: backend.Selector},
			}}
		}
		rules = append(rules, hop)
	}
	numbers, all := explicit.Ports()
	var ports []networkingv1.NetworkPolicyPort
	for _, number := range numbers {
		ports = append(ports, tcpPort(number))
	}
	if all {
		ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP)})
	}
	if len(ports) > 0 {
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{Ports: ports})
	}
	if services := servicesRule(job); services != nil {
		rules = append(rules, *services)
	}
	if proxyPort != 0 && len(ports) > 0 {
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{Ports: []networkingv1.NetworkPolicyPort{tcpPort(proxyPort)}})
	}
	return &networkingv1.NetworkPolicy{ObjectMeta: jobMeta(job, networkPolicyName(job)), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{jobLabel: job.Name}},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}, Egress: rules,
	}}, nil
}

func tcpPort(number uint16) networkingv1.NetworkPolicyPort {
	return networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(int32(number)))}
}
